#!/usr/bin/env bash
# The first process in the node's namespaces. It shuts the node in, and runs a command. All else ends with it.
set -euo pipefail
[ $$ = 1 ] || { echo 'only run.sh starts this' >&2; exit 1; }
hostname node

# Whatever is written at a fixed path lands in $STATE.
mount -t tmpfs none /run
for path in /var/lib /var/log /opt; do
	mkdir -p "$STATE/fs$path" && mount --bind "$STATE/fs$path" $path
done
mkdir "$STATE"/fs/{etc,work}
mount -t overlay none -o "lowerdir=/etc,upperdir=$STATE/fs/etc,workdir=$STATE/fs/work" /etc
rm -f /etc/resolv.conf && echo 'nameserver 10.77.0.1' >/etc/resolv.conf

# The kubelet sees only its own cgroups, and can write no setting of the kernel but its network's.
mount -t sysfs -o ro none /sys
mount -t tmpfs none /sys/fs/cgroup
while IFS=: read -r _ controllers _; do
	at=/sys/fs/cgroup/${controllers#name=}
	case $controllers in
	'') mkdir "$at/unified" && mount -t cgroup2 none "$at/unified" ;;
	name=*) mkdir "$at" && mount -t cgroup -o "none,$controllers" none "$at" ;;
	*) mkdir "$at" && mount -t cgroup -o "$controllers" none "$at" ;;
	esac
done </proc/self/cgroup
mount --bind /proc/sys/net /proc/sys/net
mount --rbind /proc/sys /proc/sys
mount -o remount,bind,ro /proc/sys
# It will not start without these values, so it is shown files that have them.
while read -r setting value; do
	echo "$value" >"/run/${setting#*/}" && mount --bind "/run/${setting#*/}" "/proc/sys/$setting"
done <<END
vm/overcommit_memory 1
kernel/panic 10
kernel/panic_on_oops 1
END
mount --make-rshared /

# The default route is for the Services' rules. Its link ends in this namespace.
ip -batch - <<END
link set lo up
link add eth0 up type veth peer name dead-end
link set dead-end up
address add 10.77.0.1/24 dev eth0
route add default dev eth0
END
sysctl -qw net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1

mkdir /run/bin
for name in ip{,6}tables{,-save,-restore}; do ln -s "$RUNTIME/usr/sbin/xtables-nft-multi" /run/bin/$name; done
libraries=$(echo "$RUNTIME"/usr/lib/*-linux-gnu)
export PATH=/run/bin:$REPO/bin:$RUNTIME/usr/bin:$RUNTIME/usr/sbin:$PATH LD_LIBRARY_PATH=$libraries XTABLES_LIBDIR=$libraries/xtables
unset {HTTP,HTTPS,ALL,NO}_PROXY {http,https,all,no}_proxy
"$@" # bash reaps the orphans meanwhile
