"""Professor forcing (Lamb et al. 2016): adversarially match free-running states to teacher-forced ones."""

from dataclasses import replace

from torch import Tensor

from tsgen.data.batch import Batch
from tsgen.models.baselines.generation.tforcing import TeacherForcing
from tsgen.nn.losses import compute_bce_real_loss, compute_discriminator_loss


class ProfessorForcing(TeacherForcing, supports_cuda_graphs=True):
    def build(self) -> None:
        super().build()
        self.discriminator = self.build_gru(self.width, 1)

    def step(self, batch: Batch) -> None:
        likelihood_loss, forced_states = self.run_teacher_forced(batch)
        free_states = self.run_autoregressively(batch)[1]
        states = replace(batch, mask=batch.valid[..., None]).with_values(forced_states.detach())
        self.update(
            "discriminator", compute_discriminator_loss(self.discriminate, states, free_states.detach())
        )
        self.update(
            "generator",
            likelihood_loss + compute_bce_real_loss(*self.discriminate(states.with_values(free_states))),
        )

    def discriminate(self, states: Batch) -> tuple[Tensor, Tensor]:
        return self.discriminator(states.values, states.intervals).outputs[..., 0], states.valid
