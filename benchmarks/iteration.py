"""Times forward, backward and AdamW of a 25M transformer on two ranks, beside DDP."""

import json
import subprocess

from workloads import torchrun

SETUPS = {
    "ddp": "DDP + fused AdamW",
    "messages": "dtopt, gloo messages",
    "overlap": "dtopt, gloo messages, overlap=True",
    "shared": "dtopt, shared memory",
}
# On loopback a message is work for the very cores that compute, so nothing can hide it.
# A network namespace of the benchmark's own has a loopback as slow as a network.
SLOW_LINK = [
    *("unshare", "--map-root-user", "--net", "sh", "-c"),
    "PATH=$PATH:/usr/sbin; ip link set lo up"
    ' && tc qdisc add dev lo root tbf rate 5gbit burst 1mb latency 1s && exec "$@"',
    "sh",
]


def compare(title: str, tokens: int, setups: list[str], prefix: list[str]) -> None:
    seconds = json.loads(torchrun("torch_iteration.py", tokens, *setups, prefix=prefix))
    print(f"{title}, {tokens} tokens: median seconds per iteration")
    for setup, own in seconds.items():
        print(f"  {SETUPS[setup]:36} {own:7.3f}  {seconds['ddp'] / own:5.2f}x")


def main() -> None:
    compare("One machine", 256, list(SETUPS), [])
    if subprocess.run([*SLOW_LINK, "true"], check=False).returncode == 0:
        for tokens in 256, 128:
            compare("5 Gbit/s", tokens, ["ddp", "messages", "overlap"], SLOW_LINK)
    else:
        print("The slow link is left out: it needs unshare, ip and tc")


if __name__ == "__main__":
    main()
