"""File formats by extension. No slow imports here, so that an invalid name is rejected immediately."""

from pathlib import Path

from tsgen.errors import TsgenError

TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".dat")
EXCEL_SUFFIXES = (".xlsx", ".xlsm")
PARQUET_SUFFIXES = (".parquet", ".pq")
STATA_SUFFIX, COMPRESSION_SUFFIXES, HTML_SUFFIXES = ".dta", (".gz", ".zip"), (".html", ".htm")
NPY_SUFFIX, NPZ_SUFFIX = ".npy", ".npz"
TABLE_SUFFIXES = (*TEXT_SUFFIXES, *EXCEL_SUFFIXES, *PARQUET_SUFFIXES, STATA_SUFFIX)
OTHER_DOCUMENT_SUFFIXES = (
    NPY_SUFFIX,
    ".xls",
    ".ods",
    ".json",
    ".yaml",
    ".yml",
    ".md",
    ".py",
    ".ipynb",
    ".pdf",
    ".png",
)


def split_suffixes(path: Path) -> tuple[str, str]:
    """Return the format suffix and the compression suffix, which is empty if uncompressed."""
    last_suffix = path.suffix.lower()
    return (
        (Path(path.stem).suffix.lower(), last_suffix)
        if last_suffix in COMPRESSION_SUFFIXES
        else (last_suffix, "")
    )


def check_table_name(path: Path) -> None:
    suffix, compression = split_suffixes(path)
    if suffix not in TEXT_SUFFIXES and (
        compression or suffix not in (".xlsx", *PARQUET_SUFFIXES, STATA_SUFFIX, NPY_SUFFIX)
    ):
        raise TsgenError(
            f"{path} has no supported table extension. End its name in .csv, .tsv, .csv.gz, .xlsx, .parquet, .dta or .npy."
        )


def check_model_name(path: Path) -> None:
    if split_suffixes(path)[0] in (
        *TABLE_SUFFIXES,
        *HTML_SUFFIXES,
        *OTHER_DOCUMENT_SUFFIXES,
    ):
        raise TsgenError(
            f"{path} has the extension of a table or a document, but the output is a model. End its name in .ckpt."
        )


def check_report_name(path: Path) -> None:
    if path.suffix.lower() not in HTML_SUFFIXES:
        raise TsgenError(f"{path}: the report is an HTML file. End its name in .html.")


def check_schema_name(path: Path) -> None:
    if path.suffix.lower() not in (".yaml", ".yml"):
        raise TsgenError(f"{path}: a schema file is YAML. End its name in .yaml.")
