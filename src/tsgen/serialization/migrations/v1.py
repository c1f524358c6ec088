"""The upgrade of format 1, which tsgen 0.1.0 wrote with `torch.save`, to format 2."""

from pathlib import Path
from typing import Any

import torch

from tsgen.data.series import Array
from tsgen.errors import TsgenError
from tsgen.models.protocols import get_tasks
from tsgen.serialization.migrations.v1_codec import upgrade_layout
from tsgen.serialization.registry import get_model_class

# A built-in class's kind is its name in lower case, except for these.
KINDS = {
    "WithoutAutoencoder": "gtgan_no_autoencoder",
    "Variational": "gtgan_variational",
    "Supervised": "gtgan_supervised",
    "TwoStageGAN": "gan2stage",
    "GRUDImputer": "grud",
    "MatrixFactorisation": "mf",
    "ProfessorForcing": "pforcing",
    "TeacherForcing": "tforcing",
}
RENAMED_WEIGHTS = {
    "flow.regimes.": "flow.mixture.",
    "flow.network.embed_regime.": "flow.network.embed_cluster.",
}
# Settings added after 0.1.0, with the values that reproduce its behaviour, by the prefix of the kind.
LATER_SETTINGS = {"gtgan": {"moment_weight": 0.0, "decoder_helps": "generator", "cde_constant": True}}


def read_format_1(path: Path) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return the fields and the arrays of the equivalent format 2 record."""
    contents = torch.load(path, map_location="cpu", weights_only=True)
    if contents["format_version"] != 1:
        raise KeyError("format_version")
    kind = contents["class"]
    if kind.startswith("tsgen.models."):
        class_name = kind.rpartition(".")[2]
        kind = KINDS.get(class_name, class_name.lower())
    try:
        roles = get_tasks(get_model_class(kind).capabilities)
    except TsgenError as error:
        raise TsgenError(f"{path} cannot be used. {error}") from error
    schema = contents["schema"]
    fields = {
        "kind": kind,
        "roles": roles,
        "settings": LATER_SETTINGS.get(kind.partition("_")[0], {}) | contents["settings"],
        "data_schema": schema,
        "codec": contents["layout"] and upgrade_layout(contents["layout"], schema),
    }
    return fields, {_rename_weight(name): tensor.numpy() for name, tensor in contents["weights"].items()}


def _rename_weight(weight: str) -> str:
    for old, new in RENAMED_WEIGHTS.items():
        if weight.startswith(old):
            return new + weight.removeprefix(old)
    return weight
