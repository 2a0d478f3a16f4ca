"""Serve MLflow's dashboard on the runs that were started from the current folder, to whoever has its address."""

import argparse
import logging
import secrets
import socket
import warnings
from contextlib import suppress

import uvicorn
from starlette.authentication import AuthenticationBackend, AuthenticationError
from starlette.middleware.authentication import AuthenticationMiddleware
from starlette.middleware.sessions import SessionMiddleware
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from mine.errors import InputError
from mine.tracking.store import describe_error, existing_store, is_server, mlflow_defaults, public_uri, tracking_uri
from mine.tracking.view import landing_page

HOST = "127.0.0.1"
USUAL_PORTS = range(5000, 5020)
WITHOUT_GENAI = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_ENABLE_AI_GATEWAY": "false"}


class TokenLogin(AuthenticationBackend):
    """As in Jupyter, the first request has the token in its address, and the later ones a signed cookie."""

    def __init__(self, token: str) -> None:
        self._token = token.encode()

    async def authenticate(self, connection: HTTPConnection) -> None:
        if secrets.compare_digest(connection.query_params.get("token", "").encode(), self._token):
            connection.session["has_token"] = True
        if not connection.session:
            raise AuthenticationError("Open the whole address that mine-dashboard printed, with its token.")


def behind_token(app: ASGIApp, token: str) -> ASGIApp:
    app = AuthenticationMiddleware(app, TokenLogin(token), lambda _, error: PlainTextResponse(str(error), 403))
    # A browser shares cookies between ports, so each dashboard has a name of its own for its cookie.
    return SessionMiddleware(app, secrets.token_hex(), f"mine-{secrets.token_hex(4)}", max_age=None)


def listen(wanted: int | None) -> socket.socket:
    """The port is held from before its address is printed, so no other account can take it and be sent the token."""
    for port in [wanted] if wanted else USUAL_PORTS:
        with suppress(OSError, OverflowError):
            return socket.create_server((HOST, port))
    raise InputError(f"Port {wanted or USUAL_PORTS[0]} is not free. Choose another with --port.")


def mlflow_app(uri: str) -> ASGIApp:
    """In this process, because `mlflow server` would open a port that asks for no token."""
    with warnings.catch_warnings(action="ignore"):  # of deprecations within MLflow
        from mlflow.server.fastapi_app import app
        from mlflow.server.handlers import initialize_backend_stores

    async def with_landing_page(scope: Scope, receive: Receive, send: Send) -> None:
        is_landing = scope["path"] == "/" and "token" in HTTPConnection(scope).query_params
        await (HTMLResponse(landing_page(experiments(uri))) if is_landing else app)(scope, receive, send)

    initialize_backend_stores(uri, uri, "mlruns")
    return with_landing_page


def experiments(uri: str) -> list[str]:
    from mlflow import MlflowClient  # slow, so only once the arguments are known to be good

    pages = [MlflowClient(uri).search_experiments()]
    while pages[-1].token:
        pages.append(MlflowClient(uri).search_experiments(page_token=pages[-1].token))
    return [experiment.experiment_id for page in pages for experiment in page]


def newest_page(uri: str) -> str:
    """The part of the address that leads past MLflow's home page, to the runs of the newest run's experiment."""
    from mlflow import MlflowClient

    runs = MlflowClient(uri).search_runs(experiments(uri), max_results=1)
    return f"#/experiments/{runs[0].info.experiment_id}/runs" if runs else ""


def main() -> None:
    parser = argparse.ArgumentParser(prog="mine-dashboard", description=__doc__)
    parser.add_argument("--port", type=int, help="default: the first free one from 5000")
    wanted, uri = parser.parse_args().port, tracking_uri()
    if is_server(uri):
        print(f"Runs go to a tracking server, which has its own dashboard: {public_uri(uri)}")
        return
    logging.disable()  # MLflow's own messages can quote the URI whole
    with mlflow_defaults(**WITHOUT_GENAI), suppress(KeyboardInterrupt):
        try:
            uri, listener = existing_store(), listen(wanted)
            app, page = mlflow_app(uri), newest_page(uri)
        except InputError as error:
            parser.error(str(error))
        except Exception as error:
            parser.error(f"Cannot open {public_uri(uri)}: {describe_error(error, uri)}")
        token = secrets.token_urlsafe()
        address = f"http://{HOST}:{listener.getsockname()[1]}/?token={token}{page}"
        print(f"Open this address, and keep it to yourself. Ctrl-C stops it.\n{address}", flush=True)
        uvicorn.Server(uvicorn.Config(behind_token(app, token), lifespan="off")).run([listener])


if __name__ == "__main__":
    main()
