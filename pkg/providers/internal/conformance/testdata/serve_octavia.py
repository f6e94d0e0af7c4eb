"""Serves Octavia's own API on loopback, and prints its URL.

Behind it are the real amphora provider and the real worker, with Octavia's
no-op drivers for machines and networks. They share one thread and an SQLite
file. What the provider would send over the message bus is queued, and run
after the next request, so a client sees each change pending once.

Usage: serve_octavia.py DIRECTORY
"""

import datetime
import gc
import pathlib
import sqlite3
import sys
from wsgiref import simple_server

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
import oslo_messaging
import sqlalchemy

from octavia.api import app
from octavia.controller.queue.v2 import endpoints
from octavia.db import api as db, base_models

CONFIG = """
[DEFAULT]
transport_url = fake://
use_stderr = true
log_color = false
[database]
connection = sqlite:///{directory}/octavia.db
[api_settings]
auth_strategy = noauth
pagination_max_limit = 2
[certificates]
cert_manager = local_cert_manager
ca_certificate = {directory}/ca.pem
ca_private_key = {directory}/ca.key
[controller_worker]
amphora_driver = amphora_noop_driver
compute_driver = compute_noop_driver
network_driver = network_noop_driver
image_driver = image_noop_driver
amp_boot_network_list = management
client_ca = {directory}/ca.pem
[task_flow]
engine = serial
"""


def write_authority(directory):
    """The worker signs a certificate for each amphora, even a no-op one."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "test")])
    now = datetime.datetime.utcnow()
    certificate = x509.CertificateBuilder(
        name, name, key.public_key(), 1, now, now + datetime.timedelta(days=1)
    ).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    (directory / "ca.pem").write_bytes(certificate.public_bytes(pem))
    (directory / "ca.key").write_bytes(key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))


def create_tables():
    engine = db.get_engine()

    def connect():
        # Foreign keys stay off: only the migrations fill the tables of statuses and protocols.
        connection = sqlite3.connect(engine.url.database, isolation_level=None)
        connection.execute("PRAGMA journal_mode = WAL")  # The API reads beside its own open transaction.
        connection.execute("PRAGMA synchronous = OFF")
        return connection

    # By default the file is opened anew for each query.
    engine.pool = sqlalchemy.pool.QueuePool(connect, max_overflow=-1, dialect=engine.dialect)
    base_models.BASE.metadata.create_all(engine)


def main():
    directory = pathlib.Path(sys.argv[1])
    write_authority(directory)
    config = directory / "octavia.conf"
    config.write_text(CONFIG.format(directory=directory))
    api = app.setup_app(argv=["octavia-api", "--config-file", str(config)])
    create_tables()

    worker, queue = endpoints.Endpoints(), []
    oslo_messaging.RPCClient.cast = lambda _, context, method, **arguments: queue.append((method, arguments))

    def in_project(environ, start_response):
        environ["HTTP_X_PROJECT_ID"] = "0" * 32  # Keystone's part.
        return api(environ, start_response)

    gc.disable()  # This process is short-lived, and collecting slows it.
    server = simple_server.make_server("127.0.0.1", 0, in_project)
    print("Running on http://127.0.0.1:%d" % server.server_port, flush=True)
    while True:
        due = queue[:]
        queue.clear()
        server.handle_request()
        for method, arguments in due:
            getattr(worker, method)({}, **arguments)


main()
