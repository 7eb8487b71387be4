#!/bin/sh
# Waits for standard input to close, then removes the cgroups given as arguments once their processes have died.
read -r _
for cgroup; do
  tries=300
  while [ -d "$cgroup" ] && ! find "$cgroup" -depth -type d -delete 2>/dev/null && [ $((tries -= 1)) -gt 0 ]; do
    sleep 0.1
  done
done
