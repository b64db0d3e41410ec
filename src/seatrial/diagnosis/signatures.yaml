# Failure signatures, in the form of a recipe's `logs.signatures`. `Signature` in config/logs.py explains each
# key and each role.
#
# For each exception of a chain, earliest first, the first entry that matches wins. Generic entries are tried
# only if no other matches any of them. Keep a fixed phrase in each pattern: lines are found by those phrases.
# Before it is matched, a launcher's or shell's report of an exit gets `<exit code N>`; a signal is negative.
# `within` also sees the innermost frame of each exception, as `<raised in FUNCTION of FILE: SOURCE>`.

- id: nfs_cleanup
  cause: exception
  role: vague
  harmless: true
  pattern:
    - '\[Errno 16\] Device or resource busy: .{0,300}\.nfs[0-9a-f]+'
    - '\[Errno 39\] Directory not empty: .{0,300}/pymp-'
  within: '_remove_temp_dir|_run_finalizers|_exitfunc|tempfile\.py", line \d+, in _?cleanup|/pymp-'
  blame: cluster
  remedy: >-
    A temporary folder on NFS was still busy at exit, which does not affect training. Put TMPDIR on a local
    disk, or waive nfs_cleanup.
# torchrun enters this barrier only once all the ranks of its node have succeeded. A timeout there is not harmless.
- id: exit_barrier
  cause: rendezvous
  role: vague
  follows_sigterm: true
  harmless: true
  pattern: '[Ff]ailed to recv, got 0 bytes|Connection reset by peer|Broken pipe'
  within: 'elastic/agent/server/api\.py", line \d+, in _exit_barrier'
  blame: cluster
  remedy: >-
    The first node's torchrun exited before another had left the barrier that follows training. This is a
    race in torchrun, which does not affect training. Waive exit_barrier, or retry.

- cause: gpu_hardware
  explains: [exit, nccl_cuda, nccl_error, nccl_timeout, no_gpu]
  pattern:
    - 'uncorrectable (?:ECC|NVLink) error|cudaError(?:ECC|Nvlink)Uncorrectable|ECC_UNCORRECTABLE'
    - 'NVLINK_UNCORRECTABLE|Invalid access of peer GPU memory over nvlink|cudaErrorContained'
    - 'GPU has fallen off the bus|GPU is lost|GPU requires reset|NVRM: Xid .{0,40}: (?:48|74|79|94|95|119),'
    - 'Unable to determine the device handle for GPU|system not yet initialized|hardware stack error'

- cause: node_failure
  explains: worker_died
  pattern:
    - 'ray\.exceptions\.NodeDiedError|The actor (?:is dead|died) because its node (?:has died|was terminated)'
    - 'has been marked dead because the detector has missed'

- cause: open_files
  explains: [exit, lost_worker, nccl_error]
  pattern: 'Too many open files|received 0 items of ancdata'

- cause: process_limit
  explains: [exit, lost_worker, abort, cancelled]  # OpenBLAS interrupts its own process
  pattern:
    - "can't start new thread|(?:thread|fork(?:: retry)?): Resource temporarily unavailable"
    - 'pthread_create(?:\(\))? (?:has )?failed|libgomp: Thread creation failed|OMP: Error #34: '
- cause: process_limit
  pattern: 'Resource temporarily unavailable'
  within:
    - 'os\.fork\(|_fork_exec|popen_fork\.py|instance of .std::system_error|ThreadPoolBuildError|spawn thread'
    - 'RuntimeError: Resource temporarily unavailable'

- cause: shared_memory
  explains: [exit, bus_error, lost_worker, nccl_error]
  pattern:
    - 'insufficient shared memory \(shm\)|workers are out of shared memory'
    - 'unable to (?:write to|resize|mmap \d+ bytes from) file </torch_|unable to allocate shared memory'
    - 'Error while (?:creating|attaching to) shared memory segment|failed to extend /dev/shm/'
    - 'posix_fallocate failed.{0,3}: No space left|No space left on device.{0,20}/dev/shm'
- cause: shared_memory
  pattern: 'No space left on device'
  within:
    - '_multiprocessing\.SemLock|multiprocessing/(?:synchronize|shared_memory|heap|reductions)\.py'
    - '_share_f\w+_cpu_|_new_shared|_new_using_f\w+_cpu'

- cause: disk_full
  explains: [exit, write_failed]
  pattern: 'No space left on device|Disk quota exceeded|Not enough (?:free )?disk|\[Errno (?:122|28)\]|OutOfDiskError'

- cause: cuda_oom
  explains: exit
  pattern:
    - 'No available memory for the cache blocks|number of tokens that can be stored in KV cache'
    - 'is larger than the available KV cache memory'
  remedy: vLLM has too little room for its KV cache. Raise gpu_memory_utilization, or lower max_model_len.
- cause: cuda_oom
  explains: exit
  pattern: 'is less than desired GPU memory utilization'
  remedy: vLLM asks for more GPU memory than is free. Lower gpu_memory_utilization, or offload the trainer's state.
- cause: cuda_oom
  explains: exit
  pattern: 'Not enough memory\. Please try to increase --mem-fraction-static'
  remedy: SGLang has too little room for its KV cache. Raise mem_fraction_static (in verl, gpu_memory_utilization).
- cause: cuda_oom
  explains: [exit, nccl_cuda, nccl_error]
  pattern:
    - '(?:CUDA|HIP) out of memory|torch\.(?:cuda\.)?OutOfMemoryError|cudaErrorMemoryAllocation'
    - '(?i:cuda)(?: driver| runtime)? (?:[Ee]rror|failure).{0,60}out of memory|CUDA_ERROR_OUT_OF_MEMORY'
    - 'Error \[CUDA\]: out of memory|Failed to CUDA (?:calloc|malloc)|CU(?:BLAS|DNN)_STATUS_ALLOC_FAILED'
    - '(?:NPU|XPU|MPS backend|device) out of memory|RESOURCE_EXHAUSTED: Out of memory|OOM when allocating tensor'
    - 'memory allocation on device failed|Allocation on device *(?m:$)'
    - 'Ran out of memory in memory space|RESOURCE_EXHAUSTED: Failed to allocate|No executable batch size found'
    - 'Make sure you have enough GPU RAM|NVML_SUCCESS == r INTERNAL ASSERT FAILED at \S+CUDACachingAllocator'

- cause: host_oom
  fatal: true
  explains: [exit, killed, lost_worker, lost_peer, lost_store, signal]
  pattern:
    - 'Detected \d+ oom[-_]kill event|srun: error: \S+: tasks? [\d,-]+: Out Of Memory'
    - 'error: (?:Job|Step) \S+ exceeded (?:virtual )?memory limit|error: Exceeded job memory limit'
    - 'TERM_MEMLIMIT: |PBS: job killed: v?mem '
- cause: host_oom
  explains: [exit, killed]
  pattern: 'OOMKilled|Out of memory: Kill(?:ed)? process|killed due to memory pressure|node running low on memory'
- cause: host_oom
  pattern: 'ObjectStoreFullError'
  remedy: Ray's object store is full. Raise object_store_memory, or pass smaller batches between workers.
- cause: host_oom
  pattern:
    - "DefaultCPUAllocator: (?:can't allocate|not enough) memory|std::bad_alloc|(?m:^\\s*MemoryError)"
    - 'ArrayMemoryError|ArrowMemoryError|\[Errno 12\] Cannot allocate memory|ray\.exceptions\.OutOfMemoryError'
    - 'unable to mmap \d+ bytes from file .{0,400}Cannot allocate memory|Unable to allocate [\d.]+ [KMGT]iB for an array'

- cause: socket_path_too_long
  explains: [exit, lost_worker]
  pattern: 'AF_UNIX path (?:too long|length cannot exceed)|is longer than 107 characters'

- cause: driver_mismatch
  explains: [exit, no_gpu, nccl_cuda]
  pattern:
    - 'NVIDIA driver on your system is too old|driver version is insufficient|cudaErrorInsufficientDriver'
    - 'Driver/library version mismatch|unsupported display driver / cuda driver combination'
    - 'forward compatibility was attempted on non supported HW|NVMLError_LibRmVersionMismatch'
    - 'PTX was compiled with an unsupported toolchain|no kernel image is available for execution'
    - 'API call is not supported in the installed CUDA driver|device kernel image is invalid'
- cause: driver_mismatch
  pattern: 'cuDNN version incompatibility: '
  remedy: Take the other cuDNN off LD_LIBRARY_PATH, so that PyTorch finds its own.
- cause: driver_mismatch
  pattern:
    - "FlashAttention only supports \\w+ GPUs|Device does not support bfloat16|setup doesn't support bf16"
    - '(?:only supported on|requires) .{0,40}(?:compute capability|Ampere|Hopper)|compute capability .{0,20} required'
  remedy: These GPUs are too old for this kernel or precision. Use newer ones, or turn the feature off.
- cause: driver_mismatch
  explains: [exit, compile_error]
  pattern:
    - 'CUDAMismatchException|does not match the version torch was compiled with'
    - 'mismatches the version that was used to compile|version of Cuda that does not match the version used to compile'
  remedy: Load the CUDA toolkit that `torch.version.cuda` names and point CUDA_HOME at it, or install a matching PyTorch.
- cause: gpu_binding
  explains: [exit, nccl_cuda, nccl_error]
  pattern:
    - 'Tensor found on device cuda:\d+ but backend constrained to'
    - 'invalid device ordinal|Duplicate GPU detected|device_id cuda:\d+ is out of range|Invalid device id'
    - 'device >= 0 && device < num_gpus|But your machine only has: \[\d|but torch\.cuda\.device_count\(\) is [1-9]'
    - "No slot '\\d+' specified on host"
- cause: gpu_binding
  explains: exit
  pattern:
    - 'No available node types can fulfill resource request'
    - 'Total available GPUs [\d.]+ is less than total desired GPUs|cannot be satisfied in this ray cluster'
    - 'number of required GPUs exceeds the total number of available GPUs|Cannot provide a placement group'
  remedy: Ray has fewer GPUs than the job asks for. Check with `ray status` that every node has joined, or ask for fewer.
- cause: no_gpu
  explains: exit
  pattern:
    - 'no GPUs found|No CUDA GPUs are available|no CUDA-capable device is detected|Found no NVIDIA driver'
    - 'Torch not compiled with CUDA enabled|CUDA driver initialization failed|But your machine only has: \[\]'
    - 'but torch\.cuda\.is_available\(\) is False|device\(s\) is/are busy or unavailable'
    - 'Cannot access accelerator device when none is available|FP16 .{0,120} can only be used on CUDA'
    - 'No supported gpu backend found|0 active drivers|CUDA unknown error - this may be due to an incorrectly'
    - 'no GPU resources available|Failed to infer device type|CUDA unavailable, invalid device|No visible GPU devices'
- cause: no_gpu
  explains: exit
  pattern: "module 'torch\\._C' has no attribute '_cuda_"
  remedy: This PyTorch was built without CUDA. Install a CUDA build, or tell the trainer to use the CPU.

- cause: cuda_error
  explains: [exit, nccl_cuda, cuda_library, abort]
  pattern: 'device-side assert triggered|thread: \[[\d,]+\] Assertion .{0,300} failed'
  blame: release
- cause: cuda_error
  explains: [exit, nccl_cuda]
  pattern: 'illegal memory access was encountered|illegal instruction was encountered|error: misaligned address'

- cause: triton_cache_race
  pattern:
    - '\[Errno (?:2|16|17|26|39|116)\].{0,300}(?i:triton)[^/\s]{0,40}/\S{0,200}(?:tmp\.pid_|\w{32}/)'
    - '\[Errno (?:2|16|17|26|39|116)\].{0,300}(?:\.triton/|tmp\.pid_|torchinductor_)'
    - '(?:cuda_utils|__triton_launcher)\S{0,40}\.so: (?:cannot|file too short|invalid ELF)'
    - "GLIBC_[\\d.]+' not found \\(required by .{0,300}(?:cuda_utils|__triton_launcher)"
- cause: triton_cache_race
  pattern: '\[Errno (?:16|17|26|39|116)\]|JSONDecodeError|EOFError|UnpicklingError'
  within: 'triton/(?:runtime/cache|compiler/compiler)\.py|_inductor/codecache\.py|BackendCompilerFailed|InductorError'
- cause: triton_cache_race
  pattern: 'FileNotFoundError: .{0,400}(?:\.(?:json|cubin|ptx|ttir|ttgir|llir|so)|/tmp\.[^/]*)\W*(?m:$)'
  within: 'triton/(?:runtime/cache|compiler/compiler)\.py'

- cause: storage_io
  explains: [exit, write_failed, bus_error]
  pattern:
    - 'Stale (?:NFS )?file handle|Remote I/O error|Cannot send after transport endpoint shutdown'
    - 'Input/output error(?:" \}| \((?:os error )?5\))|shared object file: Input/output error'

- cause: missing_library
  explains: [exit, cuda_library]
  pattern: 'Could not load library libcudnn\S+ Error: .{0,300}undefined symbol'
  remedy: Two builds of cuDNN are mixed. Take the other off LD_LIBRARY_PATH, so that PyTorch finds its own.
- cause: missing_library
  explains: exit
  pattern:
    - 'cannot open shared object file|error while loading shared libraries|Unable to dlopen '
    - 'Could not load library lib|Unable to load any of \{lib|Could not load libtorchcodec'
    - "libcuda\\.so cannot found|\\.so\\S{0,20} not found in the system path|version `GLIBC\\S+' not found"
    - "version `CXXABI\\S+' not found|Video backend '\\w+' is not available|Could not find shared object file"
    - 'CUDA Setup failed despite|DLL load failed'
- cause: missing_library
  explains: exit
  pattern: 'CUDA_HOME (?:does not exist|environment variable is not set)|No such file or directory: .\S*\bnvcc\b'
  remedy: Install or load the CUDA toolkit on the compute nodes, and point CUDA_HOME at it.
- cause: missing_library
  pattern: "No ffmpeg exe could be found|No such file or directory: 'ff(?:mpeg|probe)'"
  remedy: Install FFmpeg on the compute nodes.
- cause: missing_library
  pattern: "Distributed package doesn't have (?:NCCL|MPI) built in"
  remedy: Install a PyTorch that was built with this back end.

- cause: compile_error
  explains: exit
  pattern:
    - 'Failed to find C compiler|No working C\+\+ compiler found|InvalidCxxCompiler'
    - 'fatal error: \S+\.h: No such file'
  remedy: &compiler Provide a C compiler and Python's headers on the compute nodes, or turn compilation off.
- cause: compile_error
  explains: exit
  pattern: 'out of resource: (?:shared memory|threads|tensor memory|registers)'
  remedy: The kernel needs more than this GPU has. Use smaller block sizes or a lower num_stages, or another kernel.
- cause: compile_error
  explains: exit
  pattern:
    - "Unsupported gpu architecture|is not defined for option 'gpu-name'|Unknown CUDA arch"
    - 'not supported in this architecture|requires \.target sm_|invalid value for --gpu-architecture'
  remedy: >-
    The compiler or the kernel does not support this GPU's architecture. Install a CUDA toolkit and a Triton that
    do, or set TORCH_CUDA_ARCH_LIST.
- cause: compile_error
  explains: exit
  pattern: 'Cannot find a working triton installation|TritonMissing'
  remedy: Install the Triton that belongs to this PyTorch, or turn compilation off.
- cause: compile_error
  explains: exit
  pattern:
    - 'triton\.compiler\.errors\.|PTXASError|ptxas fatal|PassManager::run failed|LLVM ERROR: '
    - 'CppCompileError|Error building extension|Ninja is required to load'
    - 'nvcc fatal +: |ninja: build stopped: |Unable to JIT load the \w+ op|nvrtc: error: '
    - "Ninja build failed|Command '\\['ninja'"

- cause: import_error
  explains: exit
  pattern:
    - 'ModuleNotFoundError|No module named |undefined symbol: |cannot import name |PackageNotFoundError'
    - 'operator \w+::\w+ does not exist|may indicate binary incompatibility|cannot be run in\sNumPy'
    - 'were compiled with different CUDA (?:major )?versions'
    - "Couldn't load custom C\\+\\+ ops|partially initialized module '|'_OpNamespace' '\\w+' object has no attribute"

- cause: wandb_auth
  explains: exit
  pattern:
    - 'api_key not configured|No API key configured|wandb\.errors\.\S*AuthenticationError'
    - 'API key must (?:be|have) 40|The API key you provided is either invalid|user is not logged in'
- cause: wandb_auth
  explains: [exit, wandb_error]
  pattern: 'wandb: ERROR .{0,120}(?:\b40[13]\b|(?i:permission denied|invalid api key))'
- cause: wandb_auth
  pattern: '\b40[13]\b|(?i:permission denied|PERMISSION_ERROR|unauthorized|invalid api key|not logged in)'
  within: 'wandb\.(?:errors|sdk)\.|api\.wandb\.ai|/wandb/sdk/(?:lib/retry|internal/internal_api)'

- cause: hf_rate_limit
  explains: [exit, hf_offline]
  pattern:
    - 'HTTP Error 429 thrown while requesting|We had to rate limit (?:you|your IP)|You have been rate-limited'
    - 'Too Many Requests.{0,20}https://huggingface\.co'
- cause: hf_rate_limit
  pattern: "429 Client Error|Client error '429 |429:? Too Many Requests"
  within: 'huggingface|hf\.co|HfHubHTTPError'
- cause: hf_auth
  explains: exit
  pattern:
    - 'GatedRepoError|(?:Cannot access|trying to access a) gated repo|is a gated dataset on the Hub'
    - 'LocalTokenNotFoundError|Invalid user token|Invalid credentials in Authorization header'
    - 'enable access to public gated repositories|Hugging ?Face token not found|User Access Token .{0,80} expired'
- cause: hf_auth
  pattern: "40[13] Client Error|Client error '40[13] |40[13] Forbidden|RepositoryNotFoundError"
  within: 'huggingface|hf\.co|HfHubHTTPError'
- cause: hf_offline
  explains: exit
  pattern:
    - "LocalEntryNotFoundError|OfflineModeIsEnabled|outgoing traffic has been disabled|We couldn't connect to 'http"
    - "Couldn't reach .{0,200} on the Hub|Cannot find an appropriate cached snapshot|offline mode is enabled"
- cause: hf_offline
  generic: true
  pattern:
    - 'Network is unreachable|Name or service not known|Temporary failure in name resolution'
    - 'Max retries exceeded|Connect(?:ion)?(?:Error|Timeout)|ProxyError|ReadTimeout'
  within: 'huggingface|hf\.co'

- cause: config_error
  explains: exit
  pattern:
    - 'hydra\.errors\.(?:MissingConfig|ConfigComposition|OverrideParse|SearchPath)Exception'
    - 'omegaconf\.errors\.\w+|Config(?:Attribute|Key)Error|MissingMandatoryValue|InterpolationKeyError'
    - "Could not override '|Could not append to config|Could not delete from config|Error merging override"
    - "In '[^']+': Could not find '|Key '[^']+' (?:is )?not in |Cannot find primary config|Error locating target"
    - 'Error parsing override|LexerNoViableAltException|no viable alternative at input|mismatched input '
    - 'error: (?:unrecognized arguments|the following arguments are required|argument [^: ]+: |ambiguous option)'
    - 'Unrecognized options: |Non-existent config key: |are not used by the HfArgumentParser'
    - 'Error: No such option|Unknown command line flag|Check batch related parameters|to an existing deepspeed config'
    - 'DeepSpeed config values that mismatch|Repo id must (?:be in the form|use alphanumeric)'

- cause: launch_failed
  explains: exit
  pattern:
    - "can't open file '[^']*': \\[Errno|error: execve\\(\\): |Unable to create step for job|error: pyxis: "
    - 'srun: error: Unable to allocate resources'
    - '(?:python[\d.]*|torchrun|deepspeed|accelerate|mpirun|srun): (?:command not found|No such file|not found)'
    - 'mpirun was unable to (?:find|launch) the specified|There are not enough slots available|exec format error'

- cause: launch_failed
  explains: exit
  pattern:
    - 'FAILED to (?:setup|lookup) (?:\w+ )?image|FATAL: +(?:container creation failed|could not open image|While checking image)'
    - 'Error response from daemon: |OCI runtime \w+ failed|nvidia-container-cli: [\w ]+ error'
  remedy: The container did not start. Check its image, and that each folder that it mounts exists on the compute nodes.

- cause: launch_failed
  explains: exit
  pattern: 'Lmod has detected the following error|Unable to locate a modulefile|EnvironmentNameNotFound|CondaError: Run'
  remedy: The job's script could not load its environment. Check the names of its modules and of its conda environment.

- cause: ddp_unused_parameters
  pattern: 'Expected to have finished reduction in the prior iteration|parameters that were not used in producing'

- cause: checkpoint_write
  explains: exit
  pattern:
    - 'RuntimeError: (?:File \S.{0,400} cannot be opened|Parent directory \S.{0,400} does not exist)'
    - 'open file failed with strerror|Error while serializing: |No such file or directory: .{0,400}tmp-checkpoint-'
    - '(?i:(?:failed|unable) to (?:save|write) (?:the )?checkpoint|error (?:while )?saving (?:the )?checkpoint)'

- cause: exception
  pattern: 'Detected mismatch between collectives on ranks'
  blame: release
  remedy: The ranks called different collectives. Look for one inside a branch that only some ranks take.

- cause: checkpoint_mismatch
  pattern:
    - 'The checkpoint being loaded used a DP world size|Missing key in checkpoint state_dict'
    - 'loaded state dict (?:contains a parameter group that doesn.t match|has a different number of parameter)'
    - '\A(?![\s\S]*size mismatch)[\s\S]*(?:Missing|Unexpected) key\(s\) in state_dict'
    - 'value from checkpoint \(.{0,80} is not equal|checkpoint ?value .{0,80} do not match|mismatch after resume'
    - 'when resuming an optimizer|weights were not initialized from checkpoint|checkpoint contains only the model'
    - "No such file or directory: .{0,400}_world_size_\\d+_rank_"
- cause: checkpoint_mismatch
  pattern: 'Weights only load failed(?![\s\S]*Unsupported operand)'
  remedy: Since PyTorch 2.6, torch.load refuses pickled objects. If you trust the file, pass weights_only=False.
- cause: checkpoint_corrupt
  pattern:
    - 'PytorchStreamReader failed|failed finding central directory|Error while deserializing header'
    - 'The file might be corrupted|Invalid magic number; corrupt file|storage has wrong (?:byte )?size'
    - 'No such file or directory: .{0,400}(?:/\.metadata|\.distcp)\b|Unable to load weights from pytorch checkpoint'
    - "invalid load key, '.{0,4}'|unexpected EOF, expected \\d+ more bytes"
- cause: checkpoint_corrupt
  pattern: 'EOFError|UnpicklingError|BadZipFile|\[Errno 22\] Invalid argument|struct\.error|metadata is None'
  within: &loading 'torch/serialization\.py", line \d+, in (?:_legacy_|_)?load|torch\.load\(|read_metadata|state_dict_loader'

- cause: video_decode
  explains: exit
  pattern: 'cannot find video stream with wanted index|DECORD_EOF_RETRY_MAX'
- cause: video_decode
  pattern:
    - 'moov atom not found|Invalid data found when processing input|av\.error\.(?:InvalidData|EOF|DecoderNotFound)'
    - 'DECORDError|Error reading .{0,400}\.(?i:mp4|avi|mkv|mov|webm)'
    - 'avcodec_send_packet|Could not push packet to decoder|Could not receive frame from decoder'
    - 'Could not open input (?:file|buffer)(?!.{0,400}No such file)|No valid (?:video )?stream found in input'
    - 'Invalid frame index=\d+ for streamIndex'
    - 'no more frames left to decode|(?i:(?:failed to|could not|cannot|unable to) (?:decode|read|open) (?:the )?video)'

- cause: shape_mismatch
  pattern:
    - 'shapes cannot be multiplied|[Ss]ize mismatch|must match the (?:existing )?size|Sizes of tensors must match'
    - 'is invalid for input of size|Given groups=\d+, weight of size|Given normalized_shape=|Shape mismatch'
    - 'stack expects each tensor to be equal size|Error\(s\) in loading state_dict|shape mismatch'
    - "doesn't match the broadcast shape|could not be broadcast together|could not broadcast input array"
    - 'Expected size for first two dimensions|to match target batch_size|must be the same as input size'
    - 'Tensors must have same number of dimensions|EinopsError'
    - 'does not broadcast with previously seen size|Trying to set a tensor of shape|same reduction dim'
    - 'Attempting to broadcast a dimension of length|Expected \dD (?:\(unbatched\) )?or \dD|split_with_sizes expects'
    - 'DDP expects same model across all ranks|appears not to match (?:sizes|strides) of the same param'
    - 'op\.preamble\.length <= op\.nbytes|The shape of the mask .{0,80} does not match|Dimension out of range'
    - 'input and target batch or spatial sizes don.t match|that is different to the input size|inconsistent tensor size'
    - 'mat1 dim 1 must match|Expected target size [\[(]|Expected \d-dimensional input for|Global shape mismatch'
    - 'Error\(s\) in loading weights|cannot reshape (?:array|tensor) of|input\.size\(-1\) must be equal to input_size'
    - 'features and \w+ tokens do not match|incompatible shapes|Incompatible shapes|but expected shape compatible'
    - "Kernel size can't be greater than|multi-target not supported|too many indices for|should contain \\d+ elements not"

- cause: dataset_error
  pattern:
    - 'num_samples should be a positive integer|No clips found|only \d+ frames, need \d+|ArrowInvalid'
    - 'Dataset(?:NotFound|Generation(?:Cast)?)Error|EmptyDatasetError|DataFilesNotFoundError|EmptyDataError'
    - "Feature type '\\w+' not found|Parquet magic bytes not found|Couldn't find any class folder"
    - 'BackwardCompatibilityError|not found in feature config|(?i:dataset is empty|empty dataset|no samples found)'
    - 'UnidentifiedImageError|image file is truncated|corresponds to no data|violate the tolerance'
    - '\.idx and \.bin files cannot be found|The batch received was empty|Cannot find valid samples|Undefined dataset'
    - "NonMatching\\w+Error|DataLossError|LibsndfileError|because column names don't match|Couldn't cast array"
    - '(?i:data ?loader is empty|norm(?:alization)?[ _]stats (?:file )?not found)|is infinity\. You should either initialize'
    - 'Unable to (?:synchronously )?open file \((?:truncated file|file signature not found)'
    - 'broken data stream when reading image|Dataset not found or corrupted|Found no valid file for the classes'
    - "Couldn't find (?:a dataset script|any data file)|doesn't contain any data files|Found 0 (?:files|images) in"

- cause: nonfinite_loss
  explains: exit
  pattern: 'Current loss scale already at minimum|Minimum loss scale reached'
- cause: nonfinite_loss
  pattern:
    - '(?i:(?:loss|gradient norm|grad norm) (?:is|became|was) (?:nan|inf\b|infinite|non-finite|not finite))'
    - '(?i:(?:nan|non-?finite) (?:loss|grad))|returned nan values in its|is non-finite, so it cannot be clipped'
    - '(?i:found (?:nan|inf) in |nan detected in )|Detected inf/nan during|Unexpected result (?:nan|inf)|Loss became infinite or NaN'
    - '(?i:gradients? (?:is|are) (?:nan|inf\b))|but found invalid values:\s+tensor\(\[+nan'
    - 'loss become infinite or NaN|Predicted boxes or scores contain Inf/NaN|probability tensor contains either `inf`'
    - 'matrix contains invalid numeric entries'

- cause: nccl_network
  explains: [exit, lost_peer, nccl_error, nccl_timeout, abort]
  pattern:
    - 'Got completion (?:from peer|with error)|Got CQE with error|NET/OFI Request \S+ completed with error'
    - 'IBV_WC_RETRY_EXC_ERR|RETRY EXCEEDED ERROR|[Tt]ransport retry count(?:er)? exceeded'
- cause: nccl_network
  explains: [exit, nccl_error]
  pattern:
    - 'Call to ibv_\w+ failed|no socket interface found|No usable listening interface found'
    - 'socket(?:Start|Poll)Connect: |Connect to \S+ failed ?: |NET/FasTrak.{0,200}initialization failed'
    - 'No NCCL_TUNER_CONFIG_PATH provided|Error: network \w+ not found|Failed to initialize any NET plugin'
    - 'connectFullMesh failed|Unable to find (?:address|interface) for: '
    - 'gloo/transport/.{0,200} connect \[[^\]]+\]:\d+: '

- cause: nccl_timeout
  pattern:
    - "Watchdog caught collective operation timeout|ProcessGroupNCCL's watchdog got stuck|NCCL timeout in "
    - 'Timed out waiting \d+ms for (?:recv|send) operation|failed to pass monitoredBarrier'
    - "Received a dump signal due to a collective timeout|NCCL communicator was aborted.{0,200}[Tt]imeout"

- cause: rendezvous
  pattern:
    - 'client socket has (?:timed out|failed to connect)|server socket has failed to (?:listen|bind)|EADDRINUSE'
    - 'RendezvousTimeoutError|waiting for clients|Timed out initializing process group|wait timeout after \d+ms'
    - 'Socket Timeout|using env:// rendezvous|network addresses of .{0,200} cannot be retrieved'
    - 'RuntimeError: (?:Address already in use|connect\(\) timed out)|but another process is utilizing it'
- cause: rendezvous
  pattern:
    - 'Could not find any running Ray instance|Failed to connect to GCS|node timed out during startup'
    - 'Unable to register worker with raylet|Timed out waiting for file \S+gcs_server'
  remedy: Ray did not start, or its head is out of reach. Check `ray status` on every node, and the head's address.
- cause: rendezvous
  pattern: 'Address already in use|Name or service not known|Connection refused|timed out|No route to host|name resolution'
  within: 'TCPStore\(|distributed/(?:elastic/)?rendezvous'

- cause: cancelled
  role: vague
  pattern: 'got signal: (?!15)\d|KeyboardInterrupt'

# The generic entries name a failure loosely, or are what another failure sets off.

- cause: compile_error
  generic: true
  pattern: 'BackendCompilerFailed|InductorError|torch\._dynamo\.exc\.|LoweringException'
- cause: compile_error
  generic: true
  pattern: 'CalledProcessError|FileNotFoundError|PermissionError'
  within: 'triton/(?:runtime|common)/build\.py|_inductor/cpp_builder\.py'
  remedy: *compiler
- {cause: import_error, generic: true, pattern: 'ImportError|RuntimeError: Failed to import '}
- {cause: hf_auth, generic: true, pattern: 'is not a local folder and is not a valid model identifier'}
- cause: storage_io
  generic: true
  pattern:
    - '\[Errno (?:5|70|107|108|112)\] [^:]{0,60}: .?/|Structure needs cleaning'
    - "error message = 'Input/output error'|No locks available"
# With no path, the same errors also come from a terminal that was closed, or from a socket.
- cause: storage_io
  generic: true
  pattern: 'Input/output error|Transport endpoint is not connected'
  within: '<raised in (?!.*(?:print|std(?:in|out|err)|input\(|(?i:sock)|/(?:tqdm|logging|rich|wandb|colorama)/))'

- cause: version_mismatch
  generic: true
  pattern:
    - 'VersionConflict|VersionError|Descriptors can ?not be created directly|does not recognize this architecture'
    - 'Version mismatch: The cluster was started with|Mismatched NCCL version|maximum supported version for reading'
    - '(?i:(?:upgrade|downgrade|requires?|install) (?:to |your )?(?:py)?(?:torch|transformers|accelerate|deepspeed|vllm|peft|python) ?(?:[<>=]|to |version|\d))'
    - '(?i:please (?:upgrade|downgrade) )|is used but incompatible|\bversion \d\S+ (?:is )?not supported|version must be (?:[<>=\d]|at least)'
    - 'was a deprecated alias for the builtin|was removed in the NumPy|Numpy is not available'
    - 'Dataset scripts are no longer supported|can only be an entire path component'
    - '`rope_scaling` must be a dictionary with|did not match any variant of untagged enum'
    - 'is already used by a Transformers config|Tokenizer class \w+ does not exist'
    - "'DynamicCache' object has no attribute|Trainer\\.\\w+\\(\\) takes .{0,20}positional arguments but"
- cause: version_mismatch
  generic: true
  pattern: "for \\|: '\\w+' and 'NoneType'|'type' object is not subscriptable|module 'collections' has no attribute"
  remedy: The code was written for another version of Python. Install that one.
# One installed package uses another in a way that it lacks. Frames that only pass names or arguments on do not count.
- cause: version_mismatch
  generic: true
  pattern: 'TypeError: [\w.]+\(\) got an unexpected keyword argument'
  within: '<raised in \S+ of \S*-packages/(?!torch/|hydra/|.*\*\*)'
- cause: version_mismatch
  generic: true
  pattern: "AttributeError: module '(?!__main__)[\\w.]+' has no attribute|'\\w*(?:TrainingArguments|AcceleratorState)' object has no attribute"
  within: '<raised in \S+ of \S*-packages/(?!.*getattr\()'
- cause: version_mismatch
  generic: true
  pattern: '\b(?:\w*TrainingArguments|Accelerator|(?:SFT|DPO|PPO|GRPO)(?:Trainer|Config))\.__init__\(\) got an unexpected keyword'
  blame: release

- id: write_failed
  cause: disk_full
  role: vague
  generic: true
  pattern: 'PytorchStreamWriter failed writing|inline_container\.cc:\d+\] \. unexpected pos|\d+ requested and \d+ written'
- cause: checkpoint_write
  generic: true
  pattern:
    - '(?:OS|IO|Permission|FileNotFound|FileExists|IsADirectory|NotADirectory|Pickling|Safetensor)Error'
    - "CheckpointException|basic_ios::clear|cannot pickle |Can't pickle |Some tensors share memory"
  within:
    - '(?:, in|:\d+ in) (?:\w+_)?save_(?:\w+_)?(?:checkpoint|ckpt|model|pretrained|state|file)|torch\.save\('
    - 'torch/serialization\.py", line \d+, in _?save|state_dict_saver\.py|(?i:sav(?:e|ing) (?:the )?checkpoint)'
- {cause: checkpoint_corrupt, generic: true, pattern: 'SafetensorError|UnicodeDecodeError', within: *loading}
- cause: video_decode
  generic: true
  pattern: '(?m:^(?:av\.error\.(?!FileNotFound|Permission)\w+|Runtime|Index|Value|UnicodeDecode)Error)'
  within: 'av\.error\.|File "(?:[^"]*/)?(?:av/\w+|decord|torchcodec/decoders)/'
- cause: config_error
  generic: true
  pattern: '(?:FileNotFoundError|No such file or directory): .{0,400}\.(?:ya?ml|toml|cfg|gin)\b'
- cause: exception
  generic: true
  pattern:
    - 'No such file or directory: .{0,400}(?:\.(?:pth|ckpt|safetensors)\b|(?:pretrained|weights|checkpoints?)/[^/]*\.(?:pt|bin)\b)'
    - "does not appear to have a file named|Error no file named |Can't find a valid checkpoint at"
  within: '\A(?![\s\S]*(?:in DataLoader worker process|, in __getitem__))[\s\S]'
  blame: setup
  remedy: The model's files are not where the trainer looks. Fetch them, or correct the path.
# A missing file is data by its kind, its folder or the code that opens it, unless it is named as a model's.
- cause: dataset_error
  generic: true
  pattern: >-
    (?:FileNotFound|NotADirectory)Error(?!.{0,400}(?i:model|ckpt|checkpoint|weights|tokenizer|\.safetensors)[^/]*/?[^/]*(?m:$))
  within:
    - 'Error: .{0,400}\.(?i:bin|idx|np[yz]|h5|hdf5|tsv|lmdb|mdb|tfrecords?|zst|gz|zarr|nc|jpe?g|png|tiff?|wav|flac|avi)\b'
    - "Error: .{0,400}(?:[\\w.]/|')(?i:data(?:sets?)?|corpus|annotations?|images|train|val)(?:_\\w+)?[/'.]"
    - ', in (?:\w+_)?(?:get|load|read|build|make|next|prepare|create)_(?:\w+_)?(?:data(?:set|loader)?s?|batch)\b'
    - ', in __getitem__|(?:site|dist)-packages/(?:datasets|pandas|torchvision/datasets|h5py|pycocotools)/'
- cause: dataset_error
  generic: true
  pattern: 'FileNotFoundError|NotADirectoryError|JSONDecodeError|KeyError|ParserError|tarfile\.ReadError'
  within:
    - 'in DataLoader worker process|File "[^"]*(?:dataset[^/"]*|\w/data(?:sets)?/[^/"]+)\.py"'
    - 'No such file or directory: .{0,400}(?:/datasets?/|\.(?:parquet|jsonl|mp4|arrow|csv|tar)\b)'
- cause: dataset_error
  generic: true
  pattern: "Column .{0,200} (?:doesn't exist|not in the dataset)|No such file or directory[\\s\\S]{0,200}IteratorGetNext"
- cause: dataset_error
  generic: true
  pattern: '(?m:^(?:Value|Assertion|Index|Runtime)Error: .{0,200}(?i:dataset|episode|clips|modality|meta/))'
  within: 'in DataLoader worker process|File "[^"]*(?:dataset[^/"]*|\w/data(?:sets)?(?:/[^/"]+)?)\.py"'
- cause: config_error
  generic: true
  pattern: 'not (?:evenly )?divisible by|(?:must|should) be (?:evenly )?(?:divisible by|a multiple of)|only support equal chunk'
  within: 'ensure_divisibility|_parallel|parallel[_ ]s|validate_args|batch[ _]size|equal chunk'
  remedy: A size does not divide by a parallel size or a batch size. Choose sizes that divide, or pad the size.
- cause: config_error
  generic: true
  pattern:
    - '(?i:unknown (?:experiment|config key|override))|does not match the launcher WORLD_SIZE'
    - '(?i:experiment .{0,80}not (?:found|registered))|draccus\.utils\.\w+Error'
    - '(?i:(?:world|parallel|shard|batch|group)[ _]size|num_devices).{0,80}(?:divisible|divide)'
    - '(?:divisible by|divide) .{0,60}(?i:(?:world|parallel|shard|group)[ _]size)|yaml\.(?:scanner|parser)\.'
    - 'MisconfigurationException|Incorrect path_or_model_id|argparse\.ArgumentError'

- cause: config_error
  generic: true
  pattern: '(?m:^(?:Value|Assertion|Runtime|NotImplemented|FileExists)Error)'
  within:
    - '<raised in (?:\w*_)?(?:validate|verify|check|parse)_(?:\w+_)?(?:args|arguments|config|cfg|options)\b'
    - '<raised in __init__ of \S*-packages/\S*trainer\.py: raise ValueError'
    - '<raised in (?:__post_init__|_?validate\w*) of \S*(?:config|args|argument|hparams|parallel_dims)\w*(?:/\w+)?\.py:'
- cause: config_error
  generic: true
  pattern:
    - 'validation errors? for \w*(?:Config|Arguments|Args)\b|Target modules .{0,400} not found in the base model'
    - "is not in the [\\w:]+ registry|found in '\\w+' registry|Config '[^']+' not found|Invalid parallel dims"
    - 'Output directory .{0,400} already exists'

- cause: checkpoint_mismatch
  generic: true
  pattern: '(?m:^(?:Key|Value|Assertion)Error)(?!.*(?i:not found|no checkpoint|exist))|CheckpointingException|ZeRORuntimeException'
  within: '<raised in _?(?:load|restore)_(?:\w+_)?(?:checkpoint|ckpt|state_dict)\b|dist_checkpointing/.*, in \w*load'
- cause: checkpoint_mismatch
  generic: true
  pattern: "KeyError: '(?:exp_avg|exp_avg_sq|step)'"
  within: '<raised in \S+ of \S*torch/optim/'

- cause: shape_mismatch
  generic: true
  pattern:
    - '(?i:(?:must|should) (?:be|have) (?:an? )?(?:\d-?D\b|(?:of |the same |same )?shape\b|of size \())'
    - '(?i:expect(?:ed|ing) .{0,40}(?:\dD (?:input|tensor)|dimension of \d|shape\b).{0,80}\bgot\b)'
    - '(?:must|should) be [\w/ ]{1,12}[- ]dimensional'
    - 'does not match the number of dimensions|number of dimensions in the tensor input does not match'
    - 'tensor size must be equal to world_size|Trying to resize storage that is not resizable'

# PyTorch refuses these calls on any machine.
- cause: exception
  generic: true
  pattern: 'Expected all tensors to be on the same device|should be either on cpu or on the same device|got mixed torch\.Tensor and DTensor'
  blame: release
  remedy: Put the model, its buffers and every input on the same device, as the same kind of tensor.
- cause: exception
  generic: true
  pattern:
    - 'Input type \(.{0,80} should be the same|[Ee]xpected scalar type \w+ but found|(?:must|to) have the same dtype'
    - "Found dtype \\w+ but expected|not implemented for '(?:Half|BFloat16|Long|Int|Float)'|Attempting to unscale FP16"
    - 'FlashAttention only support fp16 and bf16|Must flatten tensors with uniform dtype'
  blame: release
  remedy: Give the weights and the inputs the dtype that the operation needs, and check what runs outside autocast.
- cause: exception
  generic: true
  pattern:
    - 'modified by an inplace operation|backward through the graph a second time|does not require grad and does not have'
    - 'mark a variable ready only once|Recomputed values for the following tensors|optimizer got an empty parameter list'
  blame: release
  remedy: >-
    The backward pass does not fit the forward pass. Check in-place operations, `detach`, frozen parameters and
    activation checkpointing; torch.autograd.set_detect_anomaly(True) shows the operation.
- cause: exception
  generic: true
  pattern: '\[Errno 13\] Permission denied: |\[Errno 30\] Read-only file system'
  blame: setup
  remedy: Give the job access to that path on the compute nodes, or point the trainer at another.

- id: wandb_error
  cause: exception
  role: vague
  generic: true
  pattern: 'wandb\.errors\.'
  blame: setup
  remedy: W&B failed, and not the training. Check that the compute nodes can reach it, or set WANDB_MODE=offline.
- id: nccl_cuda
  cause: cuda_error
  role: vague
  generic: true
  pattern: 'ncclUnhandledCudaError|unhandled cuda error'
- id: cuda_library
  cause: cuda_error
  role: vague
  generic: true
  pattern:
    - '(?:CUDA|HIP|cuDNN|cuda runtime|cublas runtime) error[: ]|CU(?:BLAS|DNN|SOLVER)_STATUS_|CUDA_ERROR_|Error \[CUDA\]'
    - 'was unable to find an engine to execute|Unable to find a valid cuDNN algorithm'
- cause: exception
  generic: true
  pattern: "KeyError: '(?:LOCAL_RANK|RANK|WORLD_SIZE|MASTER_(?:ADDR|PORT)|SLURM_\\w+)'"
  blame: setup
  remedy: The trainer reads a variable that its launcher did not set. Start it with torchrun or srun, as it expects.
- cause: nccl_network
  role: lost_peer
  follows_sigterm: true
  generic: true
  pattern:
    - 'ncclRemoteError|remote process exited|Connection closed by remote peer'
    - 'gloo/transport/.{0,200}(?:Connection (?:closed|reset) by peer|Broken pipe|Socket (?:unexpectedly )?closed)'
    - 'Horovod has been shut down|RuntimeError: (?:\[\S+\] )?Connection closed by peer'
- id: nccl_error
  cause: nccl_network
  role: vague
  generic: true
  pattern: 'ncclSystemError|unhandled system error'
- id: nccl_error
  cause: nccl_network
  role: vague
  generic: true
  pattern: 'Proxy Call to rank|Net : Call to|Socket recv failed|NET/(?:IB|OFI|Socket) ?: '
- id: nccl_error
  cause: exception
  role: vague
  generic: true
  pattern: 'ncclInternalError|ncclInvalidUsage|NCCL error.{0,200}(?:internal error|invalid usage)'
  remedy: NCCL does not say why it failed. Rerun with NCCL_DEBUG=WARN, and check NCCL_SOCKET_IFNAME and each rank's GPU.
- cause: rendezvous
  role: lost_store
  follows_sigterm: true
  generic: true
  pattern:
    - 'DistNetworkError|DistStoreError|Rendezvous(?:Connection|Closed|State|GracefulExit)Error'
    - '[Ff]ailed to recv, got 0 bytes|store->get\(.{0,80} got error'
- id: bus_error
  cause: shared_memory
  role: kill
  generic: true
  pattern: 'Bus error|<exit code -7>'
- cause: native_crash
  role: vague
  generic: true
  pattern: 'Segmentation fault|Illegal instruction|Floating[ -]point exception|<exit code -(?:4|5|8|11)>'
- cause: host_oom
  role: vague
  generic: true
  pattern: 'is killed by signal: Killed'
- id: killed
  cause: host_oom
  role: kill
  follows_sigterm: true
  generic: true
  pattern: '<exit code -9>'
- cause: native_crash
  role: teardown
  follows_sigterm: true
  generic: true
  pattern: "throwing an instance of 'c10::Dist\\w+'\\s*$|Fatal Python error: Aborted"
- id: abort
  cause: native_crash
  role: vague
  generic: true
  pattern: 'terminate called |Fatal Python error: |is killed by signal: Aborted'
- cause: nccl_timeout
  role: teardown
  follows_sigterm: true
  generic: true
  pattern: 'taking the entire process down|NCCL communicator was aborted'
- cause: cancelled
  role: lost_worker
  follows_sigterm: true
  generic: true
  pattern: 'is killed by signal: (?:Terminated|Hangup|Interrupt)'
- cause: exception
  role: lost_worker
  follows_sigterm: true
  generic: true
  pattern: 'DataLoader worker \(pid.{0,200} exited unexpectedly|DataLoader timed out|(?m:^_?queue\.Empty)'
  remedy: A data loader's worker died or stalled without saying why. Rerun with no workers to see its error, and check RAM and /dev/shm.
- cause: exception
  role: lost_worker
  follows_sigterm: true
  generic: true
  pattern: 'ConnectionRe(?:set|fused)Error|BrokenPipeError|EOFError|FileNotFoundError|Pin memory thread exited'
  within: 'multiprocessing/(?:resource_sharer|connection)\.py|_utils/pin_memory\.py|Pin memory thread'
- cause: cancelled
  role: signal
  follows_sigterm: true
  generic: true
  pattern: 'SignalException|got signal: 15(?!\d)|SIGTERMException|Job not requeued because: '
- cause: exception
  role: terminated
  follows_sigterm: true
  generic: true
  pattern: 'reentrant call inside <_io\.'
- cause: cancelled
  role: terminated
  follows_sigterm: true
  generic: true
  pattern: '<exit code -15>'
- cause: cancelled
  role: vague
  generic: true
  pattern: '<exit code -[123]>'
- cause: native_crash
  role: exit
  follows_sigterm: true
  generic: true
  pattern: '<exit code -6>'
- cause: launch_failed
  role: unusual_exit
  generic: true
  pattern: '<exit code 12[67]>'
- cause: worker_died
  role: unusual_exit
  follows_sigterm: true
  generic: true
  pattern:
    - '(?:ActorDied|RayActor)Error(?!.{0,40}an error raised)|ActorUnavailableError|WorkerCrashedError|A worker died or was killed'
    - 'BrokenProcessPool|EngineDeadError|Worker proc \S+ died unexpectedly|TerminatedWorkerError|OwnerDiedError'
    - 'LocalRayletDiedError|background workers are no longer alive|subprocesses has abruptly died'
    - '(?:Engine core|WorkerProc) initialization failed'
- cause: exception
  role: unusual_exit
  generic: true
  pattern: '<exit code (?!1>)'
- cause: exception
  role: exit
  follows_sigterm: true
  generic: true
  pattern: 'ChildFailedError|<exit code 1>'
