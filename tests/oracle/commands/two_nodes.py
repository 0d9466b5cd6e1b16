"""A Ray cluster of two nodes on loopback. A line on standard input kills the second.

It prints its address and the second node's process, and ends with its input.
"""

import sys

import ray._private.accelerators
import ray._private.node
from ray.cluster_utils import Cluster

# Ray starts this server even with no dashboard and no usage statistics, and the server then asks
# cloud metadata addresses where it is. Each accelerator's detection may ask too.
ray._private.node.Node.start_api_server = lambda *_, **__: None
ray._private.accelerators.get_all_accelerator_resource_names = set

NODE = {
    "node_ip_address": "127.0.0.1",
    "num_cpus": 1,
    "num_gpus": 0,
    "include_dashboard": False,
    "object_store_memory": 2**27,
}
QUICK_TO_NOTICE = {"health_check_period_ms": 500, "health_check_initial_delay_ms": 0}

cluster = Cluster()
cluster.add_node(**NODE, _system_config=QUICK_TO_NOTICE)
second = cluster.add_node(**NODE)
print(cluster.address, second.all_processes["raylet"][0].process.pid, flush=True)
for _ in sys.stdin:
    cluster.remove_node(second, allow_graceful=False)
    print("killed", flush=True)
cluster.shutdown()
