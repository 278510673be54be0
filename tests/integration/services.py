"""PostgreSQL, an S3 store and an MLflow server with sign-in, each started on loopback and stopped again."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from secrets import token_hex
from tempfile import TemporaryDirectory, TemporaryFile
from urllib.request import urlopen

import boto3
import psycopg2
from botocore.config import Config

from stability_audit.tracking.session import PRIVATE
from tests.tracking.support import free_port

BUCKET = "artifacts"
PASSWORD = token_hex(12)


@contextmanager
def running(command, answers, **options):
    """`answers` raises until the program is ready."""
    with TemporaryFile("w+") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, process_group=0, **options)
        try:
            deadline = time.monotonic() + 300
            while True:
                try:
                    answers()
                    break
                except Exception as error:
                    if process.poll() is not None or time.monotonic() > deadline:
                        log.seek(0)
                        raise RuntimeError(f"{command[0]} did not start:\n{log.read()[-3000:]}") from error
                    time.sleep(0.5)
            yield
        finally:
            process.send_signal(signal.SIGQUIT)  # so that PostgreSQL frees its shared memory
            with suppress(subprocess.TimeoutExpired):
                process.wait(5)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


@contextmanager
def postgresql():
    """The URI of an empty database."""
    port, user = free_port(), "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    uri = f"postgresql://audit:{PASSWORD}@127.0.0.1:{port}/postgres"
    with TemporaryDirectory() as folder:
        Path(folder, "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)
        create = ["initdb", "data", "--username=audit", "--pwfile=password", "--auth=scram-sha-256", "-EUTF8"]
        subprocess.run([*create, "--no-sync"], check=True, capture_output=True, cwd=folder, user=user)
        serve = ["postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", "", "-F"]
        with running(serve, lambda: psycopg2.connect(uri).close(), cwd=folder, user=user):
            yield uri.replace("postgresql:", "postgresql+psycopg2:")


@contextmanager
def s3(folder):
    """A client of a store with an empty bucket, and the variables with which MLflow finds that store."""
    parts = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = {part: free_port() for part in parts}
    address, keys = f"http://127.0.0.1:{ports['s3.port']}", {"accessKey": "audit", "secretKey": PASSWORD}
    identity = {"name": "admin", "credentials": [keys | {"accessKey": "admin"}], "actions": ["Admin"]}
    # This store would make a missing bucket for an administrator.
    uploader = {"name": "audit", "credentials": [keys], "actions": ["Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity, uploader]}))
    command = ["weed", "server", "-ip=127.0.0.1", "-dir=.", "-master.peers=none", "-master.telemetry=false"]
    command += ["-master.volumeSizeLimitMB=16", "-volume.max=32", "-s3", "-s3.config=s3.json"]
    command += ["-s3.port.iceberg=0", "-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"]
    command += [f"-{part}={port}" for part, port in ports.items()]
    client = boto3.Session("admin", PASSWORD, region_name="us-east-1").client(
        "s3", endpoint_url=address, config=Config(retries={"max_attempts": 0})
    )
    variables = {
        "MLFLOW_S3_ENDPOINT_URL": address,
        "AWS_ACCESS_KEY_ID": "audit",
        "AWS_SECRET_ACCESS_KEY": PASSWORD,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    with running(command, lambda: client.create_bucket(Bucket=BUCKET), cwd=folder):
        yield client, variables


@contextmanager
def mlflow_server(folder, database, s3_variables):
    """Its address. The user "admin" has `PASSWORD`."""
    port = free_port()
    address = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-m", "mlflow", "server", "--app-name=basic-auth", "--host=127.0.0.1"]
    command += [f"--port={port}", "--workers=1", f"--artifacts-destination=s3://{BUCKET}"]
    variables = {
        "MLFLOW_BACKEND_STORE_URI": database,
        "MLFLOW_AUTH_ADMIN_PASSWORD": PASSWORD,
        "MLFLOW_FLASK_SERVER_SECRET_KEY": token_hex(12),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    variables = os.environ | PRIVATE | s3_variables | variables
    with running(command, lambda: urlopen(f"{address}/health").close(), cwd=folder, env=variables):
        yield address
