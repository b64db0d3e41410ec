# Every cause: what it means, who is to blame (left out where logs cannot tell), and what to do.
cuda_oom:
  meaning: GPU memory ran out
  blame: release
  remedy: Use a smaller batch, fewer frames, activation checkpointing or more sharding.
host_oom:
  meaning: Host RAM ran out, or a process was killed as if it had
  blame: setup
  remedy: Ask for more RAM, or hold less for each rank (fewer loader workers, less prefetch).
disk_full:
  meaning: A file system or a quota is full
  blame: setup
  remedy: Free space on the output volume, and check the quota on the number of files too.
nccl_timeout:
  meaning: A collective timed out with no earlier failure
  remedy: >-
    Rerun with NCCL_DEBUG=WARN and look for the rank that never arrived; the first to report need not be at
    fault. A longer timeout seldom helps.
nccl_network:
  meaning: The network between ranks failed
  blame: cluster
  remedy: Set NCCL_SOCKET_IFNAME to the cluster's interface, and test the fabric with nccl-tests.
rendezvous:
  meaning: The launchers could not meet
  blame: setup
  remedy: Give each job its own port, and check that every node can resolve and reach the first one.
gpu_hardware:
  meaning: A GPU reported a hardware fault
  blame: cluster
  remedy: Resubmit without that node, and have its GPU reset or replaced.
driver_mismatch:
  meaning: The NVIDIA driver or GPU does not fit the CUDA build
  blame: setup
  remedy: Update the driver, or install a PyTorch built for this driver and GPU.
no_gpu:
  meaning: A rank could not see its GPU
  blame: setup
  remedy: Check the job's GPU request, and CUDA_VISIBLE_DEVICES on every node.
missing_library:
  meaning: A shared library could not be loaded
  blame: setup
  remedy: Install the library, or put its folder on LD_LIBRARY_PATH.
import_error:
  meaning: A Python module is absent, or was built for another PyTorch
  blame: release
  remedy: Install the module, or rebuild it against the installed PyTorch.
compile_error:
  meaning: torch.compile or Triton could not build a kernel
  blame: setup
  remedy: Provide a C compiler and Python's headers on the compute nodes, or turn compilation off.
triton_cache_race:
  meaning: Ranks collided in a shared Triton cache
  blame: setup
  remedy: Delete the cache, and give each job and rank a TRITON_CACHE_DIR on the node's own disk.
hf_auth:
  meaning: Hugging Face refused access
  blame: setup
  remedy: Request access to the repository, log in with that account, and unset a stale HF_TOKEN.
hf_offline:
  meaning: The hub was out of reach and a file was not in the cache
  blame: setup
  remedy: Download the file before the job starts, or set a proxy.
config_error:
  meaning: The trainer refused its experiment, a key or an override
  blame: setup
  remedy: Correct the name or value. In Hydra, +key=value adds a new key.
shape_mismatch:
  meaning: Tensor or weight shapes disagree
  blame: release
  remedy: Make the config, the weights and the inputs match.
dataset_error:
  meaning: Data or its metadata is missing, empty or malformed
  blame: setup
  remedy: Fetch the missing files, and check that the data's format is the one this code reads.
video_decode:
  meaning: A video could not be decoded
  blame: setup
  remedy: Find the broken clips with `seatrial audit`, then delete or re-encode them.
shared_memory:
  meaning: /dev/shm ran out
  blame: setup
  remedy: Enlarge or clean /dev/shm, or use smaller batches and fewer loader workers.
socket_path_too_long:
  meaning: A Unix socket's path was over the limit of 108 bytes
  blame: setup
  remedy: Set TMPDIR to a short path, such as /tmp.
checkpoint_corrupt:
  meaning: A checkpoint is truncated or unreadable
  blame: setup
  remedy: Fetch it again, or resume from an earlier one.
wandb_auth:
  meaning: The W&B key is missing or was refused
  blame: setup
  remedy: Run `wandb login`, set WANDB_API_KEY, or set WANDB_MODE=disabled.
node_failure:
  meaning: A node was lost
  blame: cluster
  remedy: Resubmit, excluding that node.
preempted:
  meaning: The scheduler took the nodes back
  blame: cluster
  remedy: Retry, unless the scheduler has already requeued the job.
image_pull:
  meaning: The pods' image could not be pulled
  blame: setup
  remedy: Correct `kubernetes.image`, or give the pods a pull secret.
pod_failed:
  meaning: A pod was refused, or could not run Seatrial
  blame: setup
  remedy: Correct the `kubernetes` section; `seatrial doctor` tries a pod.
no_node_fits:
  meaning: No node can take a pod of the job, even when it is empty
  blame: setup
  remedy: Check the pods' resources, node selector, tolerations and claims against the nodes.
quota_exceeded:
  meaning: The namespace's quota left no room for the job
  blame: setup
  remedy: Have the quota raised, or wait until it is free. `kubernetes.queue_seconds` is how long a job waits.
cluster_busy:
  meaning: No node became free in time
  blame: cluster
  remedy: Run again later, or raise `kubernetes.queue_seconds`.
partly_scheduled:
  meaning: Only some of the job's nodes were there, so they were given back
  blame: cluster
  remedy: Run again when more nodes are free, or use a queue that admits a job as a whole, such as Kueue's.
slow_start:
  meaning: The job's pods did not start in time
  blame: cluster
  remedy: Read their events in the attempt's kubernetes.json. For a large image, raise `kubernetes.start_seconds`.
cancelled:
  meaning: The job was cancelled
  blame: setup
  remedy: Ask whoever cancelled it (on Slurm, sacct gives the uid after CANCELLED by), then retry.
nonfinite_loss:
  meaning: A loss or gradient norm was NaN or infinite
  blame: release
  remedy: Lower the learning rate, lengthen the warm-up, and check the data at that step.
no_checkpoint:
  meaning: No checkpoint was saved
  blame: release
  remedy: Make the save interval shorter than the run.
too_few_iterations:
  meaning: The run ended below its floor
  blame: setup
  remedy: Raise the time or step limit. If the data ran out, repeat it or add more.
hang:
  meaning: The run went silent
  remedy: >-
    Restart it, with `srun --kill-on-bad-exit=1` so that a dead rank ends the job. If it hangs again, take
    every rank's stack with py-spy.
exception:
  meaning: The trainer failed
  blame: release
  remedy: Read the first traceback, or the end of job.err if there is none.
no_evidence:
  meaning: The evidence is incomplete
  remedy: Check that these are the finished job's own logs and sacct rows, and that the recipe fits them.
wrong_world_size:
  meaning: The ranks did not form one job of the planned size
  blame: setup
  remedy: Check the launch command's node count, tasks for each node and rendezvous address.
node_unfit:
  meaning: A node failed its checks before training
  blame: cluster
  remedy: Retry without that node, and tell the cluster's administrators.
release_changed:
  meaning: The release tree changed between submission and launch
  blame: setup
  remedy: Leave the tree alone while jobs wait, and run the validation again.
inputs_changed:
  meaning: Staged inputs changed between submission and launch
  blame: setup
  remedy: Leave the cache alone while jobs wait, and run the validation again.
tree_modified:
  meaning: The run wrote to the release tree
  blame: release
  remedy: Restore the tree, and point the trainer's outputs and caches outside it.
data_bound:
  meaning: The GPUs were waiting for data
  blame: setup
  remedy: Re-encode the clips as all-intra H.264, add loader workers, or move the data to faster storage.
launch_failed:
  meaning: The trainer could not be started
  blame: setup
  remedy: Check the recipe's launch command, and that its programs exist on the compute nodes.
