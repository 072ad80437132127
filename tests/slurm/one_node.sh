#!/usr/bin/env bash
# Runs a command beside a Slurm of one node. Both have a network, a host name and a table of
# processes of their own, so nothing of them reaches the host or outlasts the command. Needs root.
set -euo pipefail
if [[ $$ != 1 ]]; then
  exec unshare --net --uts --mount --pid --fork --kill-child --mount-proc "$0" "$@"
fi

state=$(mktemp --directory)
trap 'rm -rf "$state"' EXIT
hostname node0
ip link set lo up
ip address add 10.9.0.1/32 dev lo
printf '127.0.0.1 localhost\n10.9.0.1 node0\n' >"$state/hosts"
mount --bind "$state/hosts" /etc/hosts

export SLURM_CONF=$state/slurm.conf
cat >"$SLURM_CONF" <<TEXT
ClusterName=test
SlurmctldHost=node0
SlurmUser=root
AuthInfo=socket=$state/munge.socket,cred_expire=5
StateSaveLocation=$state
SlurmdSpoolDir=$state/spool
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
SlurmctldLogFile=$state/slurmctld.log
SlurmdLogFile=$state/slurmd.log
ProctrackType=proctrack/linuxproc
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName=node0 CPUs=16
PartitionName=all Nodes=node0 Default=yes
TEXT
mungekey --create --keyfile "$state/munge.key"
munged --force --key-file "$state/munge.key" --socket "$state/munge.socket" \
  --pid-file "$state/munge.pid" --log-file "$state/munge.log" --seed-file "$state/munge.seed"
slurmctld
slurmd
"$@" || { tail --lines 20 "$state"/slurm*.log && false; }
