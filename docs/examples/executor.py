"""What an executor does with nodeinfo: follow the node groups, and check a job before submitting it.

python executor.py 127.0.0.1:50051
"""

import itertools
import random
import sys
import time
from collections.abc import Iterator

import grpc
from nodeinfo.v1 import node_info_pb2, node_info_pb2_grpc, types_pb2

Groups = dict[str, dict[str, types_pb2.Member]]
WORTH_RETRYING = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.RESOURCE_EXHAUSTED)
# Pings make a connection that has gone silent fail with UNAVAILABLE.
KEEPALIVE = [
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 5_000),
    ("grpc.http2.ping_timeout_ms", 5_000),
    ("grpc.http2.max_pings_without_data", 0),
]


def follow_groups(service: node_info_pb2_grpc.NodeInfoServiceStub) -> Iterator[Groups | None]:
    """Yields the groups after each whole batch, or None while they cannot be trusted."""
    groups: Groups = {}
    while True:
        try:
            for message in service.WatchNodeGroups(node_info_pb2.WatchNodeGroupsRequest()):
                if message.reset:
                    groups = {}
                for change in message.changes:
                    apply(change, groups)
                if message.complete:
                    yield None if message.snapshot.stale else groups
        except grpc.RpcError as error:
            if error.code() not in WORTH_RETRYING:
                raise
        yield None
        time.sleep(random.uniform(0.5, 2))


def apply(change: types_pb2.NodeGroupChange, groups: Groups) -> None:
    members = groups.setdefault(change.id, {})
    members.update((member.name, member) for member in change.upserted)
    for name in change.removed:
        del members[name]
    if change.kind == types_pb2.NodeGroupChange.KIND_REMOVED:
        del groups[change.id]


def main(address: str) -> None:
    service = node_info_pb2_grpc.NodeInfoServiceStub(grpc.insecure_channel(address, KEEPALIVE))

    current = (groups for groups in follow_groups(service) if groups is not None)
    for groups in itertools.islice(current, 3):
        available = sum(member.available for members in groups.values() for member in members.values())
        print(f"{available} nodes are available, in {len(groups)} groups")

    pod = node_info_pb2.PodShape(
        requests={"cpu": "4", "nvidia.com/gpu": "2"},
        tolerations=[
            node_info_pb2.Toleration(key="nvidia.com/gpu", operator=node_info_pb2.Toleration.OPERATOR_EXISTS)
        ],
    )
    fit = service.CheckFit(node_info_pb2.CheckFitRequest(pod=pod), timeout=10)
    # Only FITS is a yes. Stale data, or a rule that could not be checked, gives UNCERTAIN.
    decisions = {
        node_info_pb2.CheckFitResponse.VERDICT_FITS: "submit it",
        node_info_pb2.CheckFitResponse.VERDICT_FITS_BY_PREEMPTION: "keep it queued",
        node_info_pb2.CheckFitResponse.VERDICT_FULL_NOW: "keep it queued",
        node_info_pb2.CheckFitResponse.VERDICT_NEVER: "send it to another cluster",
    }
    print(f"{fit.replicas} copies of the job fit now: {decisions.get(fit.verdict, 'ask again later')}")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:50051")
