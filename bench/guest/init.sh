#!/bin/busybox sh
# The guest's first process. It makes the guest like a node, runs the tests, and turns it off.
/bin/busybox --install -s /bin
export PATH=/bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t cgroup2 cgroup2 /sys/fs/cgroup
echo +memory >/sys/fs/cgroup/cgroup.subtree_control
while read -r module; do
	insmod "/modules/$module.ko"
done </modules/order
mount -t ext4 /dev/vda /mnt

ip link set lo up
echo 'nameserver 127.0.0.1' >/etc/resolv.conf
ulimit -n 100000
# As on a node with much memory, where only a container's own limit holds its sockets back.
echo 1500000 1600000 1700000 >/proc/sys/net/ipv4/tcp_mem

while read -r flag; do
	set -- "$@" "$flag"
done </mnt/flags
GUEST_DISK=/mnt /mnt/guest.test "$@"
echo "guest: the tests exited with $?"
poweroff -f
