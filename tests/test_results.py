import json

import pytest
from omegaconf import OmegaConf

from tsgen.cli import main
from tsgen.config import compose_config


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runs = [
        ("model.p_mle=10 seed=0", 0.1),
        ("model.p_mle=10 seed=1", 0.3),
        ("model.p_mle=2", 0.4),
        ("model=rcgan", 0.5),
    ]
    for number, (overrides, score) in enumerate(runs):
        (directory := tmp_path / "sweep" / str(number)).mkdir(parents=True)
        OmegaConf.save(compose_config(overrides.split()), directory / "config.yaml", resolve=True)
        (directory / "metrics.json").write_text(json.dumps({"discriminative": score}))
    return tmp_path


@pytest.mark.parametrize(
    ("suffix", "header", "row"),
    [
        (
            "md",
            "| model | data | model.p_mle | runs | discriminative |",
            "| gtgan | sines | 10 | 2 | 0.200 ± 0.141 |",
        ),
        (
            "tex",
            r"model & data & model.p\_mle & runs & discriminative \\",
            r"gtgan & sines & 10 & 2 & 0.200 $\pm$ 0.141 \\",
        ),
        ("csv", "model,data,model.p_mle,runs,discriminative,discriminative_std", "gtgan,sines,2,1,0.4,"),
    ],
)
def test_seeds_are_pooled_and_only_swept_keys_are_shown(sweep, suffix, header, row):
    main(["results", "sweep", "--out", f"table.{suffix}"])
    assert {header, row} <= set((sweep / f"table.{suffix}").read_text().splitlines())


@pytest.mark.parametrize(
    ("suffix", "escaped"),
    [
        ("md", r"| \[x\](y) \<b\>\*a_b\* \_c\|\\ |"),
        ("tex", r"{[}x](y) \textless{}b\textgreater{}{*}a\_b{*} \_c\textbar{}\textbackslash{} &"),
    ],
)
def test_a_name_stays_text(sweep, suffix, escaped):
    config = OmegaConf.load(sweep / "sweep/3/config.yaml")
    config.model.name = "[x](y)\n<b>*a_b* _c|\\"
    OmegaConf.save(config, sweep / "sweep/3/config.yaml")
    main(["results", "sweep", "--out", f"table.{suffix}"])
    assert "\n" + escaped in (sweep / f"table.{suffix}").read_text()


def test_the_terminal_table_and_the_plot(sweep, capsys):
    main(["results", "sweep"])
    assert "0.200 ± 0.141" in capsys.readouterr().out
    main(["results", "sweep", "--out", "plot.svg"])
    assert "model.p_mle" in (sweep / "plot.svg").read_text()


def test_a_directory_without_runs_is_named(tmp_path):
    with pytest.raises(SystemExit, match="holds no finished run"):
        main(["results", str(tmp_path)])


def test_comparison_lists_published_figures_for_its_own_settings_only(tmp_path):
    overrides = ["experiment=comparison", "model=timevae", "data=energy", "drop=0.5"]
    OmegaConf.save(compose_config(overrides), tmp_path / "config.yaml", resolve=True)
    (tmp_path / "metrics.json").write_text(json.dumps({"discriminative": 0.5, "discriminative_authors": 0.4}))
    main(["results", str(tmp_path), "--out", str(tmp_path / "table.md")])
    assert (tmp_path / "table.md").read_text().splitlines()[2:] == [
        "| timevae | energy | 1 | 0.500 | 0.400 |",
        "| GT-GAN (published) | energy |  |  | 0.317 |",
        "| KoVAE (published) | energy |  | 0.298 |  |",
        "| ImagenI2R (published) | energy |  | 0.065 |  |",
    ]
