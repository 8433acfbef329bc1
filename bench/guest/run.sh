#!/usr/bin/env bash
# run.sh KEGRESS [TEST FLAGS] runs this package's tests against that binary, in a guest without a network device.
# "make guest" builds the other programs. It needs Debian, with qemu-system-x86, busybox-static and e2fsprogs.
set -euo pipefail
kegress=$(realpath "$1")
shift
cd "$(dirname "$0")/../.."
PATH=$PATH:/usr/sbin

# Unpacked, since installing it would change how the machine boots.
kernel=$PWD/out/guest/kernel
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
if [ ! -d "$kernel" ]; then
	package=$(apt-cache depends linux-image-cloud-amd64 | awk '/Depends: linux-image/ {print $2}')
	(cd "$work" && apt-get download -qq "$package")
	dpkg-deb -x "$work"/*.deb "$work/kernel"
	mv "$work/kernel" "$kernel"
fi

# Programs come from a disk, so that the kernel can evict their pages.
mkdir "$work/disk"
cp "$kegress" "$work/disk/kegress"
cp out/guest/guest.test bin/kegress-bench bin/konnectivity/v0.30.3/server "$work/disk"
printf '%s\n' -test.v "$@" >"$work/disk/flags"
mke2fs -q -t ext4 -O ^has_journal -d "$work/disk" "$work/disk.img" 1G >/dev/null

root=$work/root
mkdir -p "$root"/{bin,dev,etc,mnt,modules,proc,sys,tmp}
cp "$(command -v busybox)" "$root/bin"
cp bench/guest/init.sh "$root/init"
# Busybox's own unshare knows no cgroup namespace.
ldd /usr/bin/unshare | grep -o '/lib[^ ]*' | xargs cp -L --parents -t "$root" /usr/bin/unshare
for module in virtio_ring virtio virtio_pci_legacy_dev virtio_pci_modern_dev virtio_pci virtio_blk inet_diag tcp_diag; do
	find "$kernel" -name "$module.ko" -exec cp {} "$root/modules" \;
	echo "$module" >>"$root/modules/order"
done
(cd "$root" && find . | busybox cpio -o -H newc >"$work/initrd" 2>/dev/null)

# The processor lacks what is slow to emulate. The guest's clock counts instructions and skips idle time, so a slow host causes no timeouts.
qemu-system-x86_64 -accel tcg -icount shift=0,sleep=off -cpu max,-erms,-fsrm,-avx,-avx2 -m 8G -nic none -nodefaults -display none -serial stdio -no-reboot \
	-kernel "$kernel"/boot/vmlinuz-* -initrd "$work/initrd" -drive "file=$work/disk.img,if=virtio,format=raw,cache=unsafe" \
	-append 'console=ttyS0 loglevel=1 panic=-1' </dev/null | tee "$work/console"
grep -q '^guest: the tests exited with 0' "$work/console"
