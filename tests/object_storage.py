"SeaweedFS as an S3 server on loopback, behind a relay that can count, delay and drop"
import asyncio
import json
import multiprocessing
import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

HOST = '127.0.0.1'
KEY = 'dummy'
SECRET = 'dummy-secret'
BUCKET = 'corpora'


def free_ports(n):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(n)]


def client(port):
    from botocore.config import Config
    from botocore.session import Session
    return Session().create_client(
        's3', 'us-east-1', endpoint_url=f'http://{HOST}:{port}', aws_access_key_id=KEY,
        aws_secret_access_key=SECRET, config=Config(retries=dict(total_max_attempts=1)))


class Server:
    "It keeps its ports and its data when it is started again"
    def __init__(self, folder, with_https=False):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        names = [f'{part}.port{kind}' for part in ('s3', 'master', 'volume', 'filer') for kind in ('', '.grpc')]
        self.ports = dict(zip(names, free_ports(len(names))))
        self.port = self.ports['s3.port']
        identity = dict(name=KEY, credentials=[dict(accessKey=KEY, secretKey=SECRET)], actions=['Admin'])
        self.https_options = self.certified() if with_https else {}
        (self.folder / 's3.json').write_text(json.dumps(dict(identities=[identity])))

    def certified(self):
        "Make a certificate, and return the options that serve HTTPS with it on a second port"
        [port] = free_ports(1)
        self.https_endpoint = f'https://{HOST}:{port}'
        self.certificate = self.folder / 'certificate.pem'
        subprocess.run(['openssl', 'req', '-x509', '-newkey', 'rsa:2048', '-nodes', '-subj', f'/CN={HOST}',
                        '-addext', f'subjectAltName=IP:{HOST}', '-addext', 'basicConstraints=CA:FALSE',
                        '-keyout', 'key.pem', '-out', self.certificate],
                       cwd=self.folder, check=True, capture_output=True)
        return {'s3.port.https': port, 's3.cert.file': self.certificate.name, 's3.key.file': 'key.pem'}

    def start(self):
        options = {'dir': '.', 'ip': HOST, 'ip.bind': HOST, 's3': 'true', 's3.config': 's3.json',
                   's3.port.iceberg': 0, 's3.localSocket': 's3.sock', 'filer.localSocket': 'filer.sock',
                   'master.telemetry': 'false', 'master.peers': 'none', 'master.volumeSizeLimitMB': 1024,
                   'volume.max': 16, 'volume.minFreeSpace': 0, **self.ports, **self.https_options}
        command = [shutil.which('weed'), 'server', *(f'-{name}={value}' for name, value in options.items())]
        with open(self.folder / 'log', 'ab') as log:
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        self.wait_until_it_stores()

    def wait_until_it_stores(self):
        from botocore.exceptions import BotoCoreError, ClientError
        s3 = client(self.port)
        deadline = time.monotonic() + 90
        while time.monotonic() < deadline and self.process.poll() is None:
            with suppress(BotoCoreError, ClientError): s3.create_bucket(Bucket=BUCKET)
            with suppress(BotoCoreError, ClientError):
                return s3.put_object(Bucket=BUCKET, Key='ready', Body=b'yes')
            time.sleep(0.1)
        self.kill()
        raise RuntimeError(f"SeaweedFS did not start: {(self.folder / 'log').read_text()[-2000:]}")

    def kill(self):
        self.process.kill()
        self.process.wait()
        for part in 's3', 'master', 'volume', 'filer':  # sockets that it cannot be told to put elsewhere
            Path(f"/tmp/seaweedfs-{part}-grpc-{self.ports[f'{part}.port.grpc']}.sock").unlink(missing_ok=True)


class Relay:
    "Passes connections on to the port `target`, in a process of its own"
    def __init__(self, target):
        context = multiprocessing.get_context('spawn')
        self.target = target
        self.listener = socket.create_server((HOST, 0), backlog=512)
        self.endpoint = f'http://{HOST}:{self.listener.getsockname()[1]}'
        self.delay = context.RawValue('d', 0)  # seconds added to each request
        self.drop_every = context.RawValue('q', 0)  # of this many requests, one's answer is cut off
        self.requests = context.RawValue('q', 0)
        self.dropped = context.RawValue('q', 0)
        self.bytes_sent = context.RawValue('q', 0)  # to clients, headers included
        process = context.Process(target=self.run, daemon=True)
        process.start()
        self.process = process

    def run(self):
        async def serve():
            server = await asyncio.start_server(self.connection, sock=self.listener, backlog=512)
            await server.serve_forever()
        asyncio.run(serve())

    async def connection(self, from_client, to_client):
        with suppress(OSError), ExitStack() as stack:
            stack.callback(to_client.transport.abort)
            from_server, to_server = await asyncio.open_connection(HOST, self.target)
            stack.callback(to_server.transport.abort)
            is_doomed = asyncio.Event()
            tasks = [asyncio.create_task(self.ask(from_client, to_server, is_doomed)),
                     asyncio.create_task(self.answer(from_server, to_client, is_doomed))]
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in tasks: task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def ask(self, reader, writer, is_doomed):
        while data := await reader.read(2**20):
            if data.startswith((b'GET /', b'HEAD /', b'PUT /', b'POST /', b'DELETE /')):
                self.requests.value += 1
                if self.drop_every.value and self.requests.value % self.drop_every.value == 0:
                    is_doomed.set()
                await asyncio.sleep(self.delay.value)
            writer.write(data)
            await writer.drain()

    async def answer(self, reader, writer, is_doomed):
        while data := await reader.read(2**20):
            if is_doomed.is_set():
                self.dropped.value += 1
                return writer.write(data[:-10])
            self.bytes_sent.value += len(data)
            writer.write(data)
            await writer.drain()

    def wait_until_quiet(self):
        "Until reading ahead has stopped"
        sent = None
        while sent != self.bytes_sent.value:
            sent = self.bytes_sent.value
            time.sleep(0.3)

    def close(self):
        self.process.kill()
        self.process.join()
        self.listener.close()


@contextmanager
def pointed_at(endpoint, certificate=None):
    "Every S3 client of this process and its children uses `endpoint` and dummy keys, and nothing else"
    from s3fs import S3FileSystem
    before = dict(os.environ)
    for name in before:
        if name.startswith(('AWS_', 'FSSPEC_S3')): del os.environ[name]
    os.environ.update(AWS_ENDPOINT_URL=endpoint, AWS_ACCESS_KEY_ID=KEY, AWS_SECRET_ACCESS_KEY=SECRET,
                      AWS_DEFAULT_REGION='us-east-1', AWS_EC2_METADATA_DISABLED='true',
                      AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull,
                      no_proxy=HOST, NO_PROXY=HOST)
    if certificate: os.environ.update(AWS_CA_BUNDLE=str(certificate), SSL_CERT_FILE=str(certificate))
    S3FileSystem.clear_instance_cache()
    try:
        yield
    finally:
        S3FileSystem.clear_instance_cache()
        os.environ.clear()
        os.environ.update(before)


@contextmanager
def object_storage(folder, with_https=False):
    "A server and its relay, at which `s3://` URLs point meanwhile"
    server = Server(folder, with_https)
    with ExitStack() as stack:
        relay = Relay(server.port)
        stack.callback(relay.close)
        stack.enter_context(pointed_at(relay.endpoint))
        server.start()
        stack.callback(server.kill)
        yield server, relay
