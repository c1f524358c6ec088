"""Model classes by their saved name. A class may move, but its name here never changes."""

import sys
from pkgutil import resolve_name

from tsgen.errors import TsgenError
from tsgen.models.protocols import NumpyModel, SeriesModel

# These are fitted and loaded without importing torch or Hydra.
NUMPY_CLASS_PATHS = {
    "rowwise": "tsgen.models.rowwise.model.Rowwise",
    "stacked": "tsgen.models.stacked.model.Stacked",
}
MODEL_CLASS_PATHS = NUMPY_CLASS_PATHS | {
    "flowmatch": "tsgen.models.flowmatch.model.FlowMatch",
    "gapfill": "tsgen.models.gapfill.model.GapFill",
    "gtgan": "tsgen.models.gtgan.model.GTGAN",
    "gtgan_no_autoencoder": "tsgen.models.gtgan.ablations.GTGANWithoutAutoencoder",
    "gtgan_variational": "tsgen.models.gtgan.ablations.VariationalGTGAN",
    "gtgan_supervised": "tsgen.models.gtgan.ablations.SupervisedGTGAN",
    "e2gan": "tsgen.models.e2gan.model.E2GAN",
    "gan2stage": "tsgen.models.e2gan.two_stage.TwoStageGAN",
    "brits": "tsgen.models.baselines.imputation.brits.BRITS",
    "crnngan": "tsgen.models.baselines.generation.crnngan.CRNNGAN",
    "csdi": "tsgen.models.baselines.imputation.csdi.CSDI",
    "diffusion_ts": "tsgen.models.baselines.generation.diffusion_ts.DiffusionTS",
    "gain": "tsgen.models.baselines.imputation.gain.GAIN",
    "grud": "tsgen.models.baselines.imputation.grud.GRUDImputer",
    "knn": "tsgen.models.baselines.imputation.matrix_completion.KNN",
    "last": "tsgen.models.baselines.imputation.simple.ForwardFillImputer",
    "linear": "tsgen.models.baselines.imputation.simple.LinearImputer",
    "mean": "tsgen.models.baselines.imputation.simple.MeanImputer",
    "mf": "tsgen.models.baselines.imputation.matrix_completion.MatrixFactorisation",
    "mice": "tsgen.models.baselines.imputation.matrix_completion.MICE",
    "pforcing": "tsgen.models.baselines.generation.pforcing.ProfessorForcing",
    "rcgan": "tsgen.models.baselines.generation.rcgan.RCGAN",
    "saits": "tsgen.models.baselines.imputation.saits.SAITS",
    "tforcing": "tsgen.models.baselines.generation.tforcing.TeacherForcing",
    "timegan": "tsgen.models.baselines.generation.timegan.TimeGAN",
    "timevae": "tsgen.models.baselines.generation.timevae.TimeVAE",
    "wavegan": "tsgen.models.baselines.generation.wavegan.WaveGAN",
    "wavenet": "tsgen.models.baselines.generation.wavenet.WaveNet",
    "zero": "tsgen.models.baselines.imputation.simple.ZeroImputer",
}


def get_kind(model_class: type[SeriesModel]) -> str:
    """Return the name to save. For a class from outside the package, that is its import path."""
    import_path = f"{model_class.__module__}.{model_class.__qualname__}"
    return next((kind for kind, path in MODEL_CLASS_PATHS.items() if path == import_path), import_path)


def find_numpy_class(name: str) -> type[NumpyModel] | None:
    return resolve_name(NUMPY_CLASS_PATHS[name]) if name in NUMPY_CLASS_PATHS else None


def get_model_class(kind: str) -> type[SeriesModel]:
    if kind in MODEL_CLASS_PATHS:
        return resolve_name(MODEL_CLASS_PATHS[kind])
    module, _, name = kind.rpartition(".")
    if not module:
        raise TsgenError(f"This tsgen has no model '{kind}'. Upgrade to open it.")
    # Never import a module that a file names: that would execute arbitrary code.
    if module not in sys.modules:
        raise TsgenError(
            f"It holds a model from outside tsgen. Import {module} before loading it, or pass the --config-dir that it was fitted with."
        )
    model_class = vars(sys.modules[module]).get(name)
    if not (isinstance(model_class, type) and issubclass(model_class, SeriesModel)):
        raise TsgenError(f"It holds a {kind}, which is not a tsgen model.")
    return model_class
