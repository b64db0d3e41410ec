# Every cause: what it means, who is to blame (left out where logs cannot tell), and what to do.
# `Trait` in table.py explains the traits.
cuda_oom:
  meaning: GPU memory ran out
  blame: release
  remedy: Use a smaller batch, fewer frames, activation checkpointing or more sharding.
host_oom:
  meaning: Host RAM ran out, or a process was killed as if it had
  traits: [kills_ranks]
  blame: setup
  remedy: Ask for more RAM, or hold less for each rank (fewer loader workers, less prefetch).
disk_full:
  meaning: A file system or a quota is full
  traits: [prevents_save]
  blame: setup
  remedy: Free space on the output volume, and check the quota on the number of files too.
storage_io:
  meaning: A file system failed to read or write
  blame: cluster
  remedy: Check the file system's mount on that node, and retry.
nccl_timeout:
  meaning: A collective timed out with no earlier failure
  traits: [waits_for_peer, symptom, in_collective]
  remedy: >-
    Look at what the rank that never arrived was doing; the first to report is seldom at fault. If no rank is
    named, rerun with NCCL_DEBUG=WARN. A longer timeout seldom helps.
rank_exited:
  meaning: A rank exited while the others still needed it
  traits: [in_collective]
  remedy: Make all ranks take the same number of steps (uneven data is the usual reason), and leave together.
ddp_unused_parameters:
  meaning: Some parameters got no gradient, which DDP does not allow by default
  blame: release
  remedy: Use every parameter in the loss on every rank, freeze those that are unused, or set find_unused_parameters=True.
cuda_error:
  meaning: A CUDA kernel or library call failed
  remedy: >-
    Rerun with CUDA_LAUNCH_BLOCKING=1 for the true line, and check indices and labels against the sizes that they
    index. If it strikes only one node, suspect that node's GPU.
native_crash:
  meaning: A process crashed in native code
  remedy: >-
    Rerun with PYTHONFAULTHANDLER=1 for the Python line, and check that compiled extensions were built for this
    PyTorch and CUDA.
gpu_binding:
  meaning: Ranks and GPUs do not match one to one
  traits: [no_culprit]
  blame: setup
  remedy: Start as many ranks on a node as it has visible GPUs, and have each select the GPU of its local rank.
checkpoint_write:
  meaning: A checkpoint could not be written
  traits: [prevents_save]
  remedy: Check that the output folder exists and can be written from every node, and that ranks do not race for one file.
open_files:
  meaning: A process ran out of file descriptors
  blame: setup
  remedy: Raise `ulimit -n`, use fewer loader workers, or set torch's sharing strategy to file_system.
process_limit:
  meaning: A process or thread could not be started
  blame: setup
  remedy: >-
    Raise `ulimit -u` or the container's limit on process ids, or use fewer loader workers and a lower
    OMP_NUM_THREADS.
worker_died:
  meaning: A worker process died without saying why
  remedy: Read that worker's own log, and look for an out-of-memory kill in its node's `dmesg`.
hf_rate_limit:
  meaning: Hugging Face refused too many requests
  traits: [at_start_up]
  blame: setup
  remedy: Download once before the job starts, and train with HF_HUB_OFFLINE=1.
time_limit:
  meaning: The job reached its time limit
  traits: [ends_a_wait]
  blame: setup
  remedy: Ask for more time, or save checkpoints and resume from them.
nccl_network:
  meaning: The network between ranks failed
  traits: [no_culprit, symptom]
  blame: cluster
  remedy: Set NCCL_SOCKET_IFNAME to the cluster's interface, and test the fabric with nccl-tests.
rendezvous:
  meaning: The launchers could not meet
  traits: [at_start_up, waits_for_peer, symptom]
  blame: setup
  remedy: Give each job its own port, and check that every node can resolve and reach the first one.
gpu_hardware:
  meaning: A GPU reported a hardware fault
  blame: cluster
  remedy: Resubmit without that node, and have its GPU reset or replaced.
driver_mismatch:
  meaning: The NVIDIA driver or GPU does not fit the CUDA build
  traits: [at_start_up]
  blame: setup
  remedy: Update the driver, or install a PyTorch built for this driver and GPU.
no_gpu:
  meaning: A rank could not see its GPU
  traits: [at_start_up]
  blame: setup
  remedy: Check the job's GPU request, and CUDA_VISIBLE_DEVICES on every node.
missing_library:
  meaning: A shared library could not be loaded
  traits: [at_start_up]
  blame: setup
  remedy: Install the library, or put its folder on LD_LIBRARY_PATH.
import_error:
  meaning: A Python module is absent, or was built for another PyTorch
  traits: [at_start_up]
  blame: release
  remedy: Install the module, or rebuild it against the installed PyTorch.
version_mismatch:
  meaning: The versions of two packages do not fit each other
  blame: setup
  remedy: Install the versions that the trainer was written for, and pin them.
compile_error:
  meaning: torch.compile or Triton could not build a kernel
  traits: [at_start_up]
  blame: setup
  remedy: Read the compiler's own message in the evidence, or turn compilation off.
triton_cache_race:
  meaning: Ranks collided in a shared Triton cache
  blame: setup
  remedy: Delete the cache, and give each job and rank a TRITON_CACHE_DIR on the node's own disk.
hf_auth:
  meaning: Hugging Face refused access
  traits: [at_start_up]
  blame: setup
  remedy: Request access to the repository, log in with that account, and unset a stale HF_TOKEN.
hf_offline:
  meaning: The hub was out of reach and a file was not in the cache
  traits: [at_start_up]
  blame: setup
  remedy: Download the file before the job starts, or set a proxy.
config_error:
  meaning: The trainer refused its experiment, a key or an override
  traits: [at_start_up]
  blame: setup
  remedy: Correct the name or value. In Hydra, +key=value adds a new key.
shape_mismatch:
  meaning: Tensor or weight shapes disagree
  traits: [in_collective]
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
  meaning: A checkpoint is damaged or unreadable
  blame: setup
  remedy: >-
    If the run loaded it, fetch it again or resume from an earlier one. If the run wrote it, check how the trainer
    saves, and the space in `checkpoint_dir`.
checkpoint_mismatch:
  meaning: A sound checkpoint does not fit the code or the job that loads it
  blame: setup
  remedy: Load it with the model, optimizer and parallel layout that saved it, or convert it.
wandb_auth:
  meaning: The W&B key is missing or was refused
  traits: [at_start_up]
  blame: setup
  remedy: Run `wandb login`, set WANDB_API_KEY, or set WANDB_MODE=disabled.
node_failure:
  meaning: A node was lost
  traits: [kills_ranks]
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
  meaning: The job was cancelled, or signalled from outside
  traits: [no_culprit, ends_a_wait]
  blame: setup
  remedy: >-
    Ask whoever ended it (on Slurm, sacct gives the uid after CANCELLED by), then retry. A closed terminal sends SIGHUP,
    which torchrun obeys even under nohup: use tmux.
nonfinite_loss:
  meaning: A loss or gradient norm was NaN or infinite
  blame: release
  remedy: Lower the learning rate, lengthen the warm-up, and check the data at that step.
no_checkpoint:
  meaning: No checkpoint was saved
  blame: release
  remedy: Make the trainer save after its last step, or at an interval shorter than the run.
too_few_iterations:
  meaning: The run ended below its floor
  blame: setup
  remedy: Raise the time or step limit. If the data ran out, repeat it or add more.
hang:
  meaning: The run went silent
  traits: [ends_a_wait]
  remedy: >-
    Restart it, with `srun --kill-on-bad-exit=1` so that a dead rank ends the job. If it hangs again, take
    every rank's stack with py-spy.
exception:
  meaning: The trainer failed
  remedy: Read the first traceback, or the end of the log if there is none.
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
lfs_pointer:
  meaning: The trainer read a git-LFS pointer in place of the file
  blame: setup
  remedy: Fetch the file as preflight's warning says, such as with `git lfs pull`, and run the validation again.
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
  traits: [at_start_up]
  blame: setup
  remedy: Check the launch command, and that its programs and scripts exist on the compute nodes.
launcher_failed:
  meaning: The scheduler or the container runtime failed to run the job's tasks
  blame: cluster
  remedy: See supervisor.log and `seatrial doctor --on-nodes`, and try again with `seatrial retry`.
seatrial_failed:
  meaning: Seatrial itself failed
  traits: [no_culprit]
  blame: seatrial
  remedy: >-
    The release is not at fault. Train the run again with `seatrial retry`. If it fails so again, report the
    evidence and supervisor.log to Seatrial's maintainers.
evidence_lost:
  meaning: Files that a check needs were deleted or damaged before its result was kept
  blame: setup
  remedy: Restore the attempt's folder, or train the run again with `seatrial retry`.
no_update:
  meaning: Weights that should learn do not change
  blame: release
  remedy: Make the optimizer from the final model's parameters, and step it, at a learning rate above 0, after each backward pass.
stale_gradient:
  meaning: Gradients are never cleared
  blame: release
  remedy: Call zero_grad() once for each update.
replica_drift:
  meaning: Ranks that should hold the same weights do not
  blame: release
  remedy: Start all ranks from the same weights, reduce every gradient, and clip, step and schedule alike on each.
batch_mismatch:
  meaning: An update has another number of samples than is declared, though not at every shape
  blame: release
  remedy: >-
    Work out the batch size and the accumulation from all data-parallel ranks. If the batch is meant to change with the shape,
    correct the recipe's `samples_per_step`.
duplicate_data:
  meaning: The same batches are trained on several times over
  blame: release
  remedy: >-
    Split the data by data-parallel rank and by loader worker. If ranks share batches on purpose, set
    `training.shared_batches` in the recipe.
gradient_mismatch:
  meaning: The same weights and samples give another gradient at another shape
  blame: release
  remedy: Check how the loss is scaled for ranks, accumulation and context parallelism, and how gradients are reduced.
twin_mismatch:
  meaning: Overrides that must not change the training do, or overrides that must change it do not
  blame: release
  remedy: Look at the named place in the code that the twin's overrides turn on. If the recipe expects the wrong thing, correct its `twins`.
resume_mismatch:
  meaning: A resumed run does not go on from where the checkpoint was saved
  blame: release
  remedy: Save the weights, the optimizer, the scheduler and the step, and load them all on every rank.
static_loss:
  meaning: The loss never changes
  blame: release
  remedy: Check that the logged loss is the one that is trained on, and that it depends on the weights and the batch.
diverged_loss:
  meaning: The loss rises steadily
  blame: release
  remedy: Check the sign of the loss, the learning rate and its warm-up, and gradient clipping.
memory_leak:
  meaning: A rank's memory grows with every step
  blame: release
  remedy: Look for a list or a running total that keeps tensors; keep `.item()` or `.detach().cpu()` summaries instead.
metric_missed:
  meaning: A metric is beyond its bounds, is not a number, or never appeared
  blame: release
  remedy: Check that the recipe reads the right value, and then find what changed; `seatrial bisect` can. A changed pattern or bound trains nothing again.
evaluation_failed:
  meaning: The release's own evaluation failed on the run's newest checkpoint
  blame: release
  remedy: Make the checkpoint and the code that loads it agree. If the recipe's `evaluate` is wrong, correct it, which trains nothing again.
not_evaluated:
  meaning: A metric has bounds, and the evaluation that may report it has not been made
  blame: setup
  remedy: Run the command again, which evaluates a checkpoint that is still kept.
