"""GRU-D (Che et al. 2018), with a readout that corrects its decayed inputs."""

from pydantic import PositiveInt
from torch import Tensor, nn
from torch.optim import Optimizer

from tsgen.data.batch import Batch
from tsgen.models.base import adam
from tsgen.models.neural_imputer import ClassifyingImputer
from tsgen.nn.grud import GRUD, get_last_states
from tsgen.nn.losses import compute_absolute_error


class GRUDImputer(ClassifyingImputer, supports_cuda_graphs=True):
    class Settings(ClassifyingImputer.Settings):
        hidden: PositiveInt

    settings: Settings

    def build(self) -> None:
        self.recurrent = GRUD(self.schema.width, self.settings.hidden)
        self.readout = nn.Linear(self.settings.hidden, self.schema.width)
        self.classifier = nn.Sequential(nn.Dropout(0.5), nn.Linear(self.settings.hidden, 1))

    def make_optimizers(self) -> dict[str, Optimizer]:
        return {"network": adam([self], self.settings.lr)}

    def step(self, batch: Batch) -> None:
        inputs, target = self.split_input_and_target(batch)
        estimate, logits = self(inputs)
        self.update("network", self.add_label_loss(compute_absolute_error(estimate, target), logits, batch))

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        states, decayed_inputs = self.recurrent(batch)
        return decayed_inputs + self.readout(states), self.classifier(get_last_states(states, batch))[:, 0]

    def estimate(self, batch: Batch) -> Tensor:
        return self(batch)[0]

    def predict_logits(self, batch: Batch) -> Tensor:
        return self(batch)[1]
