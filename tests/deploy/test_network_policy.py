"""What the network policy lets pods reach, worked out from the manifest alone. Nothing is contacted."""

from ipaddress import ip_address, ip_network
from pathlib import Path

import pytest
import yaml

POLICY = yaml.safe_load((Path(__file__).parents[2] / "deploy/kubernetes/network-policy.yaml").read_text())


def allows(address, port):
    """Whether an egress rule matches TCP to an address outside the cluster."""
    for rule in POLICY["spec"]["egress"]:
        blocks = [ip_network(peer["ipBlock"]["cidr"]) for peer in rule.get("to", []) if "ipBlock" in peer]
        to_address = "to" not in rule or any(ip_address(address) in block for block in blocks)
        if to_address and ("ports" not in rule or {"port": port, "protocol": "TCP"} in rule["ports"]):
            return True
    return False


@pytest.mark.parametrize(
    ("address", "port"),
    [("169.254.170.23", 80), ("fd00:ec2::23", 80), ("169.254.169.252", 988)],
    ids=["EKS", "EKS on IPv6", "GKE"],
)
def test_pod_identity_is_reachable_on_its_port_only(address, port):
    assert allows(address, port) and not allows(address, port + 1)


def test_the_nodes_own_credentials_are_out_of_reach():
    assert not allows("169.254.169.254", 80)


def test_other_hosts_are_reachable_by_https_but_not_on_those_ports():
    for address in ("192.0.2.1", "169.254.170.24"):
        assert allows(address, 443) and not allows(address, 80) and not allows(address, 988)
