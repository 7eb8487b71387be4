#!/bin/sh
# The first process of a node. It starts in the node's folder, which holds its settings, and in new namespaces.
set -eu

if [ "${1:-}" != joined ]; then
  while read -r cgroup; do echo 0 >"$cgroup/cgroup.procs"; done <cgroups
  exec unshare --cgroup sh "$0" joined
fi

echo "$NODE_NAME" >/proc/sys/kernel/hostname
echo 1 >/proc/sys/net/ipv4/ip_forward
# Tells the neighbours when an address has moved here from a dead node.
echo 1 >/proc/sys/net/ipv4/conf/eth0/arp_notify
ip -batch network

if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
  mount -t sysfs sysfs /sys
  mount -t cgroup2 cgroup /sys/fs/cgroup
  # Only a cgroup without processes can hand controllers down.
  mkdir /sys/fs/cgroup/system
  echo 0 >/sys/fs/cgroup/system/cgroup.procs
  echo +cpu +memory +pids >/sys/fs/cgroup/cgroup.subtree_control
else
  mounted=$(ls /sys/fs/cgroup)
  mount -t sysfs sysfs /sys
  mount -t tmpfs cgroups /sys/fs/cgroup
  while IFS=: read -r _ controllers _; do
    hierarchy=${controllers#name=}
    if echo "$mounted" | grep -Fqx "$hierarchy"; then
      mount -t cgroup -o "X-mount.mkdir,$controllers" cgroup "/sys/fs/cgroup/$hierarchy"
    fi
  done </proc/self/cgroup
fi

# The kubelet writes these machine-wide values unless they already read as it likes.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  echo "${setting#*=}" >"${setting##*/}"
  [ ! -e "/proc/sys/${setting%=*}" ] || mount --bind "${setting##*/}" "/proc/sys/${setting%=*}"
done

# A node shares the machine's kernel, but each of its boots has an ID of its own.
cat /proc/sys/kernel/random/uuid >boot_id
mount --bind boot_id /proc/sys/kernel/random/boot_id

mkdir -p lib run/lab
mount --bind lib /var/lib
mount --bind "$NODE_LOGS" /var/log
mount --bind /run/lab run/lab
mount --rbind run /run
mount --make-rshared /

containerd --config containerd.toml >/var/log/containerd.log 2>&1 &
"$KUBE_PROXY" --config kube-proxy.yaml >/var/log/kube-proxy.log 2>&1 &
timeout 120 sh -c 'until [ -S /run/containerd/containerd.sock ]; do sleep 0.05; done'
while read -r archive; do ctr --namespace k8s.io images import "$archive"; done <archives
# As under systemd, a kubelet that ends is started again.
while :; do
  "$KUBELET" --config kubelet.yaml --kubeconfig "$KUBECONFIG" --node-ip "$NODE_ADDRESS" &
  echo $! >/run/kubelet.pid
  wait $! || true
  sleep 1
done >>/var/log/kubelet.log 2>&1 &
exec catatonit -P
