#!/usr/bin/env bash
# Usage: two_hosts.sh PYTHON INPUT_BAG OUTPUT_BAG. Run it in new network and mount namespaces, which act as the vehicle.
# The camera and the depth node run there. The restoration node and a recorder run on a second host.
set -euo pipefail
python=$1
input_bag=$2
output_bag=$3
nodes=underwater_depth_restore.nodes
trap 'kill $(jobs -p) 2> /dev/null; wait' EXIT

unshare -n -m sleep 600 &
topside=$!
until [ "$(cat /proc/$topside/comm)" = sleep ]; do sleep 0.05; done
on_topside=(nsenter --target "$topside" --net --mount --wd="$PWD" env ROS_STATIC_PEERS=10.77.0.1)
ip link add tether type veth peer name tether netns "$topside"
setup_command='ip link set lo up; mount -t tmpfs tmpfs /dev/shm; ip address add $0/24 dev tether; ip link set tether up'
bash -ec "$setup_command" 10.77.0.1
"${on_topside[@]}" bash -ec "$setup_command" 10.77.0.2
# DDS uses only the interfaces that are up when it starts.
until [[ $(ip link show tether) = *"state UP"* ]]; do sleep 0.1; done
sleep 1

export ROS_STATIC_PEERS=10.77.0.2
"${on_topside[@]}" "$python" -m $nodes.restoration --ros-args -p compressed_depth:=true &
"${on_topside[@]}" "$python" -m $nodes.tools.recorder --ros-args -p "bag:=$output_bag" &
"$python" -m $nodes.depth --ros-args -p camera_mount:=0.2,0,0.05,0,0.436,0 -p sensor_wait:=1.0 &
"$python" -m $nodes.tools.player --ros-args -p "bag:=$input_bag" -p every_frame:=true -p subscribers:=3 \
    -p points_topic:=none -p range_topic:=none -p dvl_topic:=none
