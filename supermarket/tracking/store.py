"""Reaching the MLflow store: a server by ``MLFLOW_TRACKING_URI``, or else SQLite in ``work_dirs/mlflow``."""

import logging
import os
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from filelock import FileLock

from supermarket.errors import UserError
from supermarket.formats.paths import absolute

LOCAL_STORE = "work_dirs/mlflow"
# The tag that holds the run id of a model's `origin`.
RUN_TAG = "supermarket.run"
_DEFAULT_ENVIRONMENT = {
    # By default, MLflow waits over ten minutes a request for a dead server.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}
_MAX_CAUSE_LENGTH = 300
_LOGIN_OR_QUERY = re.compile(r"(?<=://)\S*@|\?\w+=\S*")
_LIBRARIES = ("mlflow", "sqlalchemy", "sqlite3", "requests", "urllib3", "boto3", "botocore")


def store_uri() -> str:
    """The store's address for MLflow. It can hold a password, so messages use ``store_name``."""
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{absolute(LOCAL_STORE)}/mlflow.db"


def store_name() -> str:
    """The store's address without its login and query."""
    return _LOGIN_OR_QUERY.sub("", store_uri())


class Store:
    """An ``MlflowClient`` as ``client``, and the id of the ``experiment`` that runs go to.

    Opening it turns MLflow's usage reports off. Raises ``UserError`` if MLflow is not installed.
    """

    def __init__(self) -> None:
        for name, value in _DEFAULT_ENVIRONMENT.items():
            os.environ.setdefault(name, value)
        os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
        try:
            import mlflow
        except ModuleNotFoundError as error:
            raise UserError("Model versions need MLflow: pip install 'supermarket[mlops]'.") from error
        logging.getLogger("mlflow").setLevel(logging.ERROR)
        if os.environ.get("MLFLOW_TRACKING_URI"):
            self._open(mlflow, None)
            return
        folder = absolute(LOCAL_STORE)
        # Two runs that start together would both create the tables.
        with FileLock(folder / ".lock"):
            self._open(mlflow, (folder / "artifacts").as_uri())

    def _open(self, mlflow: Any, artifacts: str | None) -> None:
        self.client = mlflow.MlflowClient(store_uri(), store_uri())
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", "supermarket")
        found = self.client.get_experiment_by_name(name)
        self.experiment = found.experiment_id if found else self.client.create_experiment(name, artifacts)

    def run_tagged(self, run: str) -> Any:
        """The MLflow run of an ``origin``'s run id, or ``None``."""
        if not run.isalnum():
            return None
        found = self.client.search_runs([self.experiment], f"tags.`{RUN_TAG}` = '{run}'")
        return found[0] if found else None


@contextmanager
def opened_store() -> Iterator[Store]:
    """Open the store. MLflow's failures within the block become a one-line ``UserError`` without any password."""
    try:
        yield Store()
    except ModuleNotFoundError as error:
        # MLflow imports a store's driver only once it meets that kind of store.
        modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
        if not any(module.startswith("mlflow") for module in modules):
            raise
        way_out = "For S3: pip install boto3." if str(error.name).startswith("boto") else "Install its package."
        raise UserError(f"MLflow at {store_name()} needs the module {error.name}. {way_out}") from None
    except Exception as error:
        if not type(error).__module__.startswith(_LIBRARIES):
            raise
        cause = _LOGIN_OR_QUERY.sub("", " ".join(str(error).split()))[:_MAX_CAUSE_LENGTH]
        raise UserError(f"MLflow at {store_name()}: {cause}") from None
