import subprocess
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mine.tracking.provenance import CHECKOUT, provenance
from mine.tracking.store import describe_error, public_uri


@given(st.sampled_from(["https", "postgresql"]), st.text("@:/?#%&=x", max_size=4), st.booleans())
def test_no_part_of_a_password_is_shown(scheme, middle, escaped):
    password = f"hunter{middle}two"
    uri = f"{scheme}://ada:{quote(password, safe='') if escaped else password}@db.invalid:80/runs?token=sesame"
    assert public_uri(uri) == f"{scheme}://db.invalid:80/runs"
    shown = describe_error(ValueError(f"Cannot parse {uri}; refused {password!r}; bad token sesame"), uri)
    assert "Cannot parse" in shown
    assert not any(secret in shown for secret in ("hunter", "two", "sesame"))


@pytest.mark.skipif(not (CHECKOUT / ".git").exists(), reason="needs a git checkout")
def test_the_commit_is_this_checkouts(here):
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=CHECKOUT, text=True).strip()
    assert provenance.__wrapped__()["mlflow.source.git.commit"] == head
