import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dse_sb.cli import main
from dse_sb.errors import SettingError
from dse_sb.training.recipe import describe_differences, load_recipe
from dse_sb.training.schema import KEYS, list_shipped_recipes, read_recipe

# As release 0.4.0 names them.
STORED_DIRECTORY_NAMES = {
    "dae_logmel": "3d7731f5",
    "dae_logmel_augmented": "8937dd73",
    "dae_logmag": "9e44d310",
    "dae_power": "f6de72c0",
    "waveunet": "12f2887e",
    "dae_recurrent": "e54de614",
}


def load_settings(*tokens):
    return load_recipe("dae_logmel", tokens).settings


@pytest.mark.parametrize(
    ("tokens", "key", "expected"),
    [
        (["--lr", "1e-4"], "lr", 0.0001),
        (["--lr=1"], "lr", 1.0),
        (["--download", "no"], "download", False),
        (["--download", "False"], "download", False),
        (["--download", "yes"], "download", True),
        (["--download"], "download", True),
        (["--snrs_db", "0", "5"], "snrs_db", [0, 5]),
        (["--snrs_db", "-5", "2.5"], "snrs_db", [-5, 2.5]),
        (["--snrs_db", "[-5,", "0]"], "snrs_db", [-5, 0]),
        (["--snrs_db", "3"], "snrs_db", [3]),
        (["--ckpt_interval_minutes", "0.5"], "ckpt_interval_minutes", 0.5),
        (["--time_limit_minutes", "null"], "time_limit_minutes", None),
        (["--init_from", "pretrained"], "init_from", "pretrained"),
    ],
)
def test_override_takes_effect(tokens, key, expected):
    value = load_settings(*tokens)[key]
    assert value == expected
    assert type(value) is type(expected)


@pytest.mark.parametrize(
    "name", ["a=b", "a #1", "001", "2027-01-06", "a: b", "no", "1e3", "(a)", "<lr>", "!ref", "é $x"]
)
def test_path_is_not_interpreted(name):
    expected = str(Path.cwd() / name)
    assert load_settings("--data_directory", name)["data_directory"] == expected
    assert load_settings(f"--output_folder={name}")["output_directory"] == expected


@given(st.floats(1e-12, 1e3))
def test_learning_rate_keeps_its_value(lr):
    assert load_settings("--lr", repr(lr))["lr"] == pytest.approx(lr, rel=1e-14, abs=0)


@pytest.mark.parametrize(
    ("tokens", "message"),
    [
        (["--batchsize", "4"], "--batchsize .* Did you mean --batch_size"),
        (["--batch-size", "4"], "Did you mean --batch_size"),
        (["--optimizer", "sgd"], "--optimizer is not a key"),
        (["--number", "3"], "Did you mean --number_of_epochs"),
        (["--batch_size", "2.5"], "batch_size must be an integer"),
        (["--batch_size", "0"], "batch_size must be an integer from 1"),
        (["--batch_size", "true"], "batch_size must be an integer"),
        (["--lr", "fast"], "lr must be a number above 0"),
        (["--lr", ".nan"], "lr must be a number above 0"),
        (["--lr", "[1"], "--lr: .* not a valid YAML value"),
        (["--lr"], "--lr needs a value"),
        (["--lr", "1", "--lr", "2"], "--lr is given more than once"),
        (["--data_folder", "a", "--data_directory", "b"], "more than once"),
        (["--data_directory", "my", "corpus"], "--data_directory takes one value"),
        (["--data_directory", ""], "data_directory must be a path"),
        (["--max_grad_norm", "0"], "max_grad_norm must be a number above 0"),
        (["--download", "maybe"], "download must be true or false"),
        (["--snrs_db", "0,5"], "snrs_db must be a list of numbers"),
        (["--snrs_db", "[]"], "snrs_db must be a list of numbers"),
        (["--precision", "fp8"], "precision must be one of"),
        (["--device", "gpu"], "device must be"),
        (["--n_mels", "many"], "n_mels must be an integer"),
        (["--model", "3"], "model must be"),
        (["--opt_class", "{lr: 0.1}"], "opt_class must not have the argument lr"),
        (["--fine_tuning_lr", "0.1"], "--fine_tuning_lr has an effect only with init_from"),
        (["--init_from", "pretrained", "--pretraining_steps", "5"], "pretraining_steps must be 0 with init_from"),
        (["--lr.x", "1"], "lr is neither an object, a mapping nor a list"),
        (["--modell.width", "1"], "Did you mean --model"),
        (["--augmentations.3.stage", "noise"], "there is no entry '3'"),
        (["--room_target", "dry", "--room_probability", "0"], "room_target has an effect only if room_probability"),
        (["--measured_room_fraction", "1"], "only with rir_directory"),
        (["--lr_annealing", "!name:a.b", "--warmup_steps", "9"], "warmup_steps has an effect only without"),
        (["--speech_corpora", "{a: 0}"], "weights above 0"),
        (["--debug", "--test_only"], "no run to test"),
        (["lr=0.1"], "unexpected argument 'lr=0.1'"),
    ],
)
def test_invalid_override_is_refused_by_name(tokens, message):
    with pytest.raises(SettingError, match=message):
        load_settings(*tokens)


def test_override_reaches_references():
    settings = load_settings("--sample_rate", "8000", "--n_mels", "24")
    assert settings["extractor"]["arguments"]["sampling_rate"] == 8000
    assert settings["model"]["arguments"]["band_count"] == 24


def test_mapping_is_merged_and_tagged_node_replaces():
    settings = load_settings("--model", "{band_count: 3}", "--loss", "!new:torch.nn.L1Loss")
    assert settings["model"]["arguments"] == load_settings()["model"]["arguments"] | {"band_count": 3}
    assert settings["loss"] == {"class": "torch.nn.L1Loss", "arguments": {}}


def test_dotted_override_sets_one_argument():
    tokens = ["--model.width", "64", "--model.band_counts", "8", "2", "--remixer.snr_jitter_db=3", "--loss.own", "a"]
    default, settings = (load_recipe("dae_recurrent", arguments).settings for arguments in ([], tokens))
    assert describe_differences(default, settings) == [
        "remixer.snr_jitter_db: 2.5 -> 3",
        "model.width: 48 -> 64",
        "model.band_counts: [16, 4, 4] -> [8, 2]",
        'loss.own: null -> "a"',
    ]
    entries = load_recipe("dae_logmel_augmented", ["--augmentations.0.transform.speeds", "80", "120"]).settings
    assert entries["augmentations"][0]["transform"]["arguments"]["speeds"] == [80, 120]


@pytest.mark.parametrize(("name", "expected"), STORED_DIRECTORY_NAMES.items())
def test_shipped_recipe_keeps_the_directory_of_its_stored_runs(name, expected):
    assert load_recipe(name).get_output_directory().name == expected


def test_fine_tuning_lowers_the_default_learning_rate_only():
    defaults = load_settings()
    assert load_settings("--init_from", "pretrained")["lr"] == defaults["fine_tuning_lr"] < defaults["lr"]
    assert load_settings("--init_from", "pretrained", "--lr", "0.25")["lr"] == 0.25


def test_default_output_directory_depends_on_the_settings_that_identify_a_run():
    def get_directory(*tokens):
        return load_recipe("dae_logmel", tokens).get_output_directory()

    default = get_directory()
    assert default.parent == Path("results/dae_logmel")
    limits = ["--number_of_epochs", "777", "--time_limit_minutes", "3"]
    assert get_directory("--device", "cpu", "--worker_count", "3", *limits) == default
    assert get_directory("--lr", str(load_settings()["lr"])) == default
    assert get_directory("--data_directory", "a") == get_directory("--data_folder", str(Path.cwd() / "a"))
    assert len({default, get_directory("--seed", "1"), get_directory("--model", "{band_count: 3}")}) == 3


def test_differences_name_nested_keys():
    old, new = load_settings(), load_settings("--seed", "1", "--model", "{band_count: 3}")
    assert describe_differences(old, new) == [
        f"seed: {old['seed']} -> 1",
        f"model.band_count: {old['n_mels']} -> 3",
    ]


@pytest.mark.parametrize(
    ("text", "message"), [("lr: [", "not a valid recipe"), ("", "not a recipe"), ("lr: 1", "lacks the keys")]
)
def test_invalid_recipe_is_refused(tmp_path, text, message):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(SettingError, match=f"bad.yaml.*{message}"):
        load_recipe(str(tmp_path / "bad.yaml"))


def test_value_in_the_file_is_checked(tmp_path):
    text = read_recipe("dae_logmel")[1].replace("download: false", "download: no")
    (tmp_path / "edited.yaml").write_text(text)
    with pytest.raises(SettingError, match="download must be true or false"):
        load_recipe(str(tmp_path / "edited.yaml"))


def test_comment_before_a_tagged_list_item_is_harmless(tmp_path):
    addition = "layers:  # comment\n  - !new:torch.nn.Dropout\n    p: 0.5\n"
    (tmp_path / "edited.yaml").write_text(read_recipe("dae_logmel")[1] + addition)
    layers = load_recipe(str(tmp_path / "edited.yaml")).settings["layers"]
    assert layers == [{"class": "torch.nn.Dropout", "arguments": {"p": 0.5}}]


def test_unknown_recipe_lists_the_shipped_ones(capsys):
    assert main(["train", "dae_logmell"]) == 1
    assert "dae_logmel," in capsys.readouterr().err


@pytest.mark.parametrize("name", list_shipped_recipes())
def test_help_lists_every_key_with_its_default(name, capsys):
    assert main(["train", name, "--help"]) == 0
    output = capsys.readouterr().out
    assert all(f"\n--{key} " in output or f"\n--{key}\n" in output for key in KEYS)
    assert f"--seed {load_recipe(name).settings['seed']}  # " in output


def test_help_imports_no_heavy_module():
    code = "import sys, dse_sb.cli; dse_sb.cli.main(['train', 'dae_logmel', '-h']); sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
