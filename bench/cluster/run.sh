#!/usr/bin/env bash
# Runs this folder's tests on a one-node cluster with a real kubelet. Arguments go to the test binary.
#
# It needs root, Debian, cgroups of version 1, and kubelet, kube-*, kubectl, etcd, coredns and a static busybox on PATH.
# The node has its own network, mounts and processes, and no route out. It changes no setting of the machine.
set -euo pipefail
cd "$(dirname "$0")/../.."
grep -q '^[0-9]*:memory:' /proc/self/cgroup || { echo 'this needs cgroups of version 1' >&2; exit 1; }

export REPO=$PWD RUNTIME=$PWD/.tools/runtime STATE
if [ ! -d "$RUNTIME" ]; then # unpacked, and not installed, which would start containerd on the machine
	debs=$(mktemp -d)
	(cd "$debs" && apt-get download -qq containerd runc containernetworking-plugins iptables conntrack \
		libip4tc2 libip6tc2 libxtables12 libnetfilter-conntrack3 libnfnetlink0)
	for deb in "$debs"/*.deb; do dpkg-deb --extract "$deb" "$debs/root"; done
	mkdir -p .tools && mv "$debs/root" "$RUNTIME" && rm -r "$debs"
fi

STATE=$(mktemp -d)
groups=()
clean() {
	for group in "${groups[@]}"; do find "$group" -depth -type d -delete; done
	rm -rf --one-file-system "$STATE"
}
trap clean EXIT
CGO_ENABLED=0 go -C bench/cluster/standin build -trimpath -ldflags '-s -w' -o "$STATE/standin" .
go test -c -vet off -tags cluster -o "$STATE/cluster.test" ./bench/cluster
OCM=$(cd "$STATE" && go mod download open-cluster-management.io/api@v1.3.0 && echo "$(go env GOMODCACHE)/open-cluster-management.io/api@v1.3.0")
export OCM

# Its cgroups lie below ours, so our limits hold for it.
while IFS=: read -r _ controllers path; do
	controllers=${controllers#name=}
	parent=/sys/fs/cgroup/${controllers:-unified}$path
	mkdir "$parent/kegress-cluster-$$" && groups+=("$parent/kegress-cluster-$$")
	if [ "$controllers" = cpuset ]; then cp "$parent"/cpuset.{cpus,mems} "${groups[-1]}"; fi
done </proc/self/cgroup
(
	for group in "${groups[@]}"; do echo $BASHPID >"$group/cgroup.procs"; done
	exec unshare --net --mount --pid --uts --ipc --cgroup --mount-proc --fork --kill-child \
		bash bench/cluster/node.sh "$STATE/cluster.test" -test.v -test.timeout 25m "$@"
)
