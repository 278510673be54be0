import pytest

from stability_audit.errors import InputError
from stability_audit.verdict import Policy


@pytest.mark.parametrize("opening", ["", "[policy]\n", "\ufeff"])
def test_a_file_changes_only_the_keys_that_it_names(tmp_path, opening):
    path = tmp_path / "policy.toml"
    path.write_text(f"{opening}min_replicability = 0.8\nmin_skill = false\nmax_quiet_share = 0\n", "utf-8")
    policy = Policy.of(str(path))
    assert policy == Policy(min_replicability=0.8, min_skill=None, max_quiet_share=0.0)
    assert policy.max_quiet_share is not None and Policy.of(policy.to_dict()) == policy


@pytest.mark.parametrize(
    "text, message",
    [
        ("min_replicabilty = 0.8", "Did you mean 'min_replicability'"),
        ("min_replicability = 70", "from -1 to 1"),
        ("min_replicability = nan", "from -1 to 1"),
        ("min_replicability = true", "false to turn"),
        ('min_replicability = "0.7"', "must be a number"),
        ("min_site_size = 2.5", "whole number"),
        ("max_replicability_drop = false", "from 0 to 1"),
        ("explainer = 1", "name of an explainer"),
        ("min_skill = 0.1\n[policy]", "Unknown policy key 'policy'"),
        ("min_replicability: 0.7", "not valid TOML"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    (tmp_path / "policy.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        Policy.of(tmp_path / "policy.toml")


def test_what_is_no_policy_is_refused(tmp_path):
    with pytest.raises(InputError, match="Cannot read"):
        Policy.of(tmp_path / "absent.toml")
    with pytest.raises(InputError, match="A policy is"):
        Policy.of(0.7)
