"""A real Slurm of one node. Its daemons listen on loopback and keep their state in one folder."""

import os
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from support.needs import absent, needs
from support.processes import until

CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=16000
PartitionName=main Nodes=localhost Default=YES State=UP
PartitionName=brief Nodes=localhost MaxTime=5 State=UP
PartitionName=lean Nodes=localhost MaxMemPerNode=500 State=UP
"""
# Slurm listens on the address of the host's name, so the daemons get a host name of their own.
AS_LOCALHOST = ["unshare", "--uts", "sh", "-c", 'hostname localhost && exec "$@"', "sh"]


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def live_jobs():
    return slurm("squeue", "--noheader", "--array", "--format=%i").split()


@contextmanager
def cluster():
    """Yields the path for SLURM_CONF."""
    for program in ("munged", "slurmctld", "slurmd", "sbatch", "unshare"):
        needs(program=program)
    if subprocess.run([*AS_LOCALHOST, "true"], capture_output=True).returncode:
        absent("needs root, to start Slurm")
    with ExitStack() as stack:
        # Not pytest's folder: the path of a socket must be short.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        configuration = folder / "slurm.conf"
        configuration.write_text(CONFIGURATION.format(folder=folder, ports=_free_ports(2)))
        environment = {**os.environ, "SLURM_CONF": str(configuration)}

        def start(*command):
            log = stack.enter_context((folder / f"{command[0]}.log").open("w"))
            daemon = subprocess.Popen(
                [*AS_LOCALHOST, *command], env=environment, stdout=log, stderr=log
            )
            stack.callback(_stop, daemon)
            return daemon

        def ask(*command):
            return subprocess.run(command, env=environment, capture_output=True, text=True).stdout

        for name in ("state", "spool"):
            (folder / name).mkdir()
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))
        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        until((folder / "munge.socket").exists)
        controller = start("slurmctld", "-D")
        until(lambda: _addresses(controller))
        node = start("slurmd", "-D", "-N", "localhost")
        until(lambda: ask("sinfo", "--noheader", "--format=%T").strip() == "idle")
        assert _addresses(controller) == _addresses(node) == {"127.0.0.1"}
        try:
            yield configuration
        finally:
            ask("scancel", "--user=root")
            until(lambda: not ask("squeue", "--noheader"))


def _free_ports(count):
    with ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


def _addresses(daemon):
    connections = psutil.Process(daemon.pid).net_connections("tcp")
    return {each.laddr.ip for each in connections if each.status == psutil.CONN_LISTEN}


def _stop(daemon):
    children = psutil.Process(daemon.pid).children(recursive=True)
    daemon.kill()
    daemon.wait()
    for child in psutil.wait_procs(children, timeout=0.5)[1]:
        child.kill()
