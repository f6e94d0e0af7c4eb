.PHONY: generate-bpf

# The object is checked in, so only a change to the C needs these. Another version gives other bytes.
BPF_CC ?= clang-19
BPF_STRIP ?= llvm-strip-19
BPF_ENUMS := way address_flags listener_flags pod_set_flags pod_flags side flow_kind flow_flags drop_reason
BPF_STRUCTS := table stray

generate: generate-bpf

# One little-endian object serves amd64 and arm64.
# Without CAP_PERFMON, Linux 6.1 refuses two things that the compiler would do: overwrite a 32-bit value
# on the stack, as with v3, and merge like branches into one with a variable offset.
generate-bpf:
	command -v $(BPF_CC) $(BPF_STRIP) >/dev/null || hack/setup.sh tools
	cd internal/dataplane/ebpf/programs && go run github.com/cilium/ebpf/cmd/bpf2go \
		-cc $(BPF_CC) -strip $(BPF_STRIP) -target bpfel -go-package programs -output-stem zz_generated \
		$(addprefix -type ,$(BPF_ENUMS) $(BPF_STRUCTS)) bpf c/direct.c -- \
		-mcpu=v2 -mllvm -simplifycfg-sink-common=false \
		-std=gnu2x -fno-strict-aliasing -Wall -Werror -nostdinc
