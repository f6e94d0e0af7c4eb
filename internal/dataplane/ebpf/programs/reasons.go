package programs

// DropEgressPorts counts the flows that found no free port in their node's run.
const DropEgressPorts = bpfDropReasonDROP_EGRESS_PORTS
