"""These tests need the extra `system`: Ray, an S3 server, FUSE, or a built wheel."""

import os

import pytest

# Ray stays on loopback and reports nothing, here and in every process that a test starts.
os.environ.update(
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # on Linux too, this keeps it to 127.0.0.1
    RAY_USAGE_STATS_ENABLED="0",
    RAY_USAGE_STATS_REPORT_URL="",  # or it would report that it does not report
)
# Cloud clients get made-up credentials, and look for no others.
for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "FSSPEC_"))]:
    del os.environ[name]
os.environ.update(
    AWS_ACCESS_KEY_ID="made-up",
    AWS_SECRET_ACCESS_KEY="made-up",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    STORAGE_EMULATOR_HOST="http://127.0.0.1:9",
    FSSPEC_GS='{"token": "anon", "project": "made-up"}',
    GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false",
    NO_GCE_CHECK="true",
)


@pytest.fixture(autouse=True, scope="session")
def home(tmp_path_factory):
    """Without this file Ray asks cloud metadata servers where it is, even with usage stats off."""
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        yield
