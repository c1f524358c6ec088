import torch
from pydantic import PositiveFloat, PositiveInt

from tsgen.data.batch import masked_mean
from tsgen.models.base import Generator, Phase, adam


class RandomWalk(Generator):
    class Settings(Generator.Settings):
        iterations: PositiveInt
        lr: PositiveFloat

    def build(self):
        self.log_step = torch.nn.Parameter(torch.zeros(self.schema.width))

    def make_optimizers(self):
        return {"walk": adam([self], self.settings.lr)}

    def phases(self):
        return [Phase("training", self.step, self.settings.iterations, "iterations")]

    def step(self, batch):
        moves, seen = batch.values.diff(dim=1), batch.mask[:, 1:] & batch.mask[:, :-1]
        self.update("walk", masked_mean((moves / self.log_step.exp()).square() / 2 + self.log_step, seen))

    def sample(self, template):
        noise = torch.randn_like(template.values)
        return noise[:, :1] + (noise * self.log_step.exp() * template.intervals[..., None].sqrt()).cumsum(1)
