"""Runs a Ray head and a second node, each with one CPU, on the port given as the argument.

The second also claims a GPU.

`ray start` will not add a node while Ray is held to loopback, and without that hold Ray probes for an
outside route. This starts the same processes.
"""

import signal
import sys

from ray.cluster_utils import Cluster

if __name__ == "__main__":
    cluster = Cluster()
    size = {"num_cpus": 1, "object_store_memory": 2**28, "dashboard_agent_listen_port": 0}
    cluster.add_node(gcs_server_port=int(sys.argv[1]), include_dashboard=False, **size)
    cluster.add_node(num_gpus=1, **size)  # Ray counts it, and CUDA cannot use it
    print("Both nodes are up.", flush=True)
    signal.pause()
