"""An executor in miniature: it waits for room for a gang of pods, holds that room, and submits the pods.

    python executor.py 127.0.0.1:50051

kubectl sends the pods to its current context, which must be the cluster that nodeinfo follows.
"""

import copy
import json
import os
import subprocess
import sys
import time
from typing import Any

import grpc
from nodeinfo.v1 import hold_pb2, hold_pb2_grpc, node_info_pb2, types_pb2

GANG_SIZE = 2
POD: dict[str, Any] = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"generateName": "example-", "namespace": "default"},
    "spec": {
        "restartPolicy": "Never",
        "containers": [
            {
                "name": "work",
                "image": "busybox",
                "command": ["sleep", "10"],
                "resources": {"requests": {"cpu": "1", "memory": "64Mi"}},
            }
        ],
    },
}
WORTH_RETRYING = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.ABORTED, grpc.StatusCode.DEADLINE_EXCEEDED)


def wait_for_room(service: hold_pb2_grpc.HoldServiceStub) -> hold_pb2.CreateHoldResponse:
    request = hold_pb2.CreateHoldRequest(
        fit=node_info_pb2.CheckFitRequest(manifest=json.dumps(POD), replicas=GANG_SIZE),
        # With your job's own id here, a retry gets the same hold and not a second one.
        request_id=f"example-{os.getpid()}",
    )
    while True:
        try:
            reply: hold_pb2.CreateHoldResponse = service.CreateHold(request, timeout=20)
        except grpc.RpcError as error:
            if error.code() not in WORTH_RETRYING:
                raise
            print(f"waiting: {error.details()}", flush=True)
        else:
            if reply.HasField("hold"):
                return reply
            if reply.fit.verdict == node_info_pb2.CheckFitResponse.VERDICT_NEVER:
                sys.exit("the job can never run on this cluster")
            print(f"waiting: room for {reply.fit.replicas} of {GANG_SIZE} pods", flush=True)
        time.sleep(1)


def pin(pod: dict[str, Any], hold_id: str, node: str) -> dict[str, Any]:
    """A copy that can run only on the node, and takes over its share. The pod has no affinity of its own."""
    pinned = copy.deepcopy(pod)
    pinned["metadata"].setdefault("labels", {})["nodeinfo-hold"] = hold_id
    only_there = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [only_there]}}
    pinned["spec"]["affinity"] = {"nodeAffinity": required}
    return pinned


def main(address: str) -> None:
    reply = wait_for_room(hold_pb2_grpc.HoldServiceStub(grpc.insecure_channel(address)))
    for what in reply.fit.unchecked:
        print(f"not checked: {what}")
    nodes = [place.node for place in reply.hold.placement for _ in range(place.count)]
    for node in nodes:
        print(f"holding room on {node}")
    if reply.fit.snapshot.source != types_pb2.SOURCE_CLUSTER:
        print("these nodes are not a live cluster's, so nothing is submitted")
        return
    for node in nodes:
        manifest = json.dumps(pin(POD, reply.hold.id, node))
        command = ["kubectl", "create", "--filename=-", "--output=jsonpath={.metadata.name}"]
        created = subprocess.run(command, input=manifest, text=True, check=True, stdout=subprocess.PIPE)
        print(f"submitted {created.stdout}")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:50051")
