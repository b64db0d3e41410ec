"""Wordings of each cause, and lines that only look like failures."""

import pytest

from seatrial.config.logs import LogFormat
from seatrial.diagnosis.table import causes, signatures
from tests.diagnosis.jobs import FAILED, judge, steps, torch_log, torchrun_saw, traceback

NCCL = "torch.distributed.DistBackendError: NCCL error in: NCCLUtils.hpp:268, "
NCCL_CUDA = (
    NCCL + "unhandled cuda error\nncclUnhandledCudaError: Call to CUDA function failed.\nLast error:\n"
)
NCCL_SYSTEM = NCCL + "unhandled system error\nncclSystemError: System call failed.\nLast error:\n"
INDUCTOR = "torch._dynamo.exc.BackendCompilerFailed: backend='inductor' raised:\n"
NO_SPACE = "OSError: [Errno 28] No space left on device"

WORDINGS = [
    ("cuda_oom", "RuntimeError: CUDA error: out of memory"),
    ("cuda_oom", "RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    ("cuda_oom", NCCL_CUDA + "Cuda failure 2 'out of memory'"),
    ("cuda_oom", NCCL_CUDA + "Failed to CUDA calloc async 608 bytes"),
    ("cuda_oom", INDUCTOR + "OutOfMemoryError: CUDA out of memory. Tried to allocate 1 GiB"),
    ("host_oom", "RuntimeError: DataLoader worker (pid 5) is killed by signal: Killed. "),
    ("host_oom", "MemoryError"),
    ("host_oom", "OSError: [Errno 12] Cannot allocate memory"),
    ("disk_full", "OSError: [Errno 122] Disk quota exceeded: '/home/a/.triton/cache/x.tmp.pid_1'"),
    (
        "disk_full",
        "RuntimeError: [enforce fail at inline_container.cc:778] . PytorchStreamWriter failed writing",
    ),
    ("disk_full", "safetensors_rust.SafetensorError: I/O error: No space left on device (os error 28)"),
    ("shared_memory", "RuntimeError: unable to write to file </torch_1_2_0>: No space left on device (28)"),
    (
        "shared_memory",
        NCCL_SYSTEM + "Error while creating shared memory segment /dev/shm/nccl-a (size 9637888)",
    ),
    ("nccl_network", NCCL_SYSTEM + "socketStartConnect: Connect to 192.0.2.1<4> failed : Connection refused"),
    ("nccl_network", NCCL_SYSTEM + "Call to ibv_reg_mr failed with error Cannot allocate memory"),
    ("nccl_network", NCCL + "internal error\nLast error:\nBootstrap : no socket interface found"),
    ("nccl_network", NCCL + "remote process exited or there was a network error"),
    ("nccl_timeout", "RuntimeError: [unbound_buffer.cc:81] Timed out waiting 1800000ms for recv operation"),
    ("rendezvous", "torch.distributed.DistNetworkError: The server socket has failed to listen. EADDRINUSE"),
    ("rendezvous", "torch.distributed.DistStoreError: Timed out after 901 seconds waiting for clients. 1/2"),
    ("rendezvous", "torch.distributed.elastic.rendezvous.api.RendezvousTimeoutError"),
    ("gpu_hardware", "RuntimeError: CUDA error: uncorrectable NVLink error detected during the execution"),
    ("gpu_hardware", NCCL_CUDA + "Cuda failure 'uncorrectable ECC error encountered'"),
    (
        "driver_mismatch",
        NCCL_CUDA + "Cuda failure 'CUDA driver version is insufficient for CUDA runtime version'",
    ),
    (
        "driver_mismatch",
        "RuntimeError: Error 803: system has unsupported display driver / cuda driver combination",
    ),
    ("no_gpu", "RuntimeError: No CUDA GPUs are available"),
    ("no_gpu", "AttributeError: module 'torch._C' has no attribute '_cuda_setDevice'"),
    ("gpu_binding", "RuntimeError: CUDA error: invalid device ordinal"),
    ("gpu_binding", NCCL + "invalid usage\nLast error:\nDuplicate GPU detected : rank 5 and rank 4 both on"),
    ("driver_mismatch", "CUDAMismatchException: >- Installed CUDA version 11.8 does not match the version"),
    (
        "driver_mismatch",
        "RuntimeError: The detected CUDA version (12.4) mismatches the version that was used to compile",
    ),
    ("nccl_network", NCCL_SYSTEM + "NET/IBP:Got completion from peer 192.0.2.1<4> with status=12"),
    ("nonfinite_loss", "Exception: Current loss scale already at minimum - cannot decrease scale anymore."),
    ("nonfinite_loss", "FloatingPointError: Minimum loss scale reached (0.0001)."),
    ("cuda_error", "torch.AcceleratorError: CUDA error: device-side assert triggered"),
    ("cuda_error", "RuntimeError: cuDNN error: CUDNN_STATUS_EXECUTION_FAILED"),
    ("native_crash", "RuntimeError: DataLoader worker (pid 5) is killed by signal: Segmentation fault. "),
    ("ddp_unused_parameters", "RuntimeError: Expected to have finished reduction in the prior iteration"),
    ("checkpoint_write", "RuntimeError: Parent directory out/run1 does not exist."),
    (
        "checkpoint_write",
        "FileNotFoundError: [Errno 2] No such file or directory: 'o/tmp-checkpoint-9' -> 'o/c'",
    ),
    ("open_files", "RuntimeError: received 0 items of ancdata"),
    ("open_files", "RuntimeError: unable to mmap 8 bytes from file </torch_1_2>: Too many open files (24)"),
    ("hf_rate_limit", "huggingface_hub.errors.HfHubHTTPError: Client error '429 Too Many Requests' for url"),
    ("shape_mismatch", "RuntimeError: DDP expects same model across all ranks, but Rank 1 has 8 params"),
    ("shape_mismatch", "RuntimeError: params[3] with sizes [8] appears not to match sizes of the same param"),
    ("dataset_error", "FileNotFoundError: [Errno 2] No such file or directory: '/scratch/owt/tokens_3.npy'"),
    ("dataset_error", "FileNotFoundError: [Errno 2] No such file or directory: './data/coco/ids.txt'"),
    ("config_error", "FileNotFoundError: [Errno 2] No such file or directory: 'data/small.yaml'"),
    (
        "exception",
        "FileNotFoundError: [Errno 2] No such file or directory: '/mnt/data/base/pytorch_model.bin'",
    ),
    (
        "exception",
        "requests.exceptions.HTTPError: 429 Client Error: Too Many Requests for url: https://a.example",
    ),
    ("cancelled", "KeyboardInterrupt"),
    ("missing_library", "ImportError: libGL.so.1: cannot open shared object file: No such file or directory"),
    ("missing_library", "RuntimeError: Could not load libtorchcodec. Likely causes:\nundefined symbol: x"),
    ("import_error", "ImportError: /env/flash_attn_2_cuda.so: undefined symbol: _ZN3c104cuda9SetDeviceEi"),
    ("import_error", "RuntimeError: operator torchvision::nms does not exist"),
    ("compile_error", INDUCTOR + "RuntimeError: Failed to find C compiler. Please specify via CC."),
    ("compile_error", "torch._inductor.exc.InductorError: AssertionError: "),
    (
        "triton_cache_race",
        INDUCTOR + "OSError: [Errno 39] Directory not empty: '/c/triton/tmp.pid_1' -> '/c/A'",
    ),
    (
        "triton_cache_race",
        "ImportError: /c/__triton_launcher.so: cannot open shared object file: No such file",
    ),
    ("hf_auth", "huggingface_hub.errors.HfHubHTTPError: Client error '401 Unauthorized' for url 'https://h'"),
    ("hf_auth", "huggingface_hub.errors.RepositoryNotFoundError: 401 Client Error."),
    ("hf_offline", "huggingface_hub.errors.OfflineModeIsEnabled: Cannot reach https://h"),
    ("hf_offline", "requests.exceptions.ConnectionError: (host='huggingface.co'): Max retries exceeded"),
    ("config_error", "omegaconf.errors.ConfigAttributeError: Key 'lr' is not in struct"),
    (
        "shape_mismatch",
        "RuntimeError: Error(s) in loading state_dict for Net:\n\tsize mismatch for w: copying",
    ),
    ("shape_mismatch", "RuntimeError: The size of tensor a (4) must match the size of tensor b (8)"),
    ("dataset_error", "ValueError: num_samples should be a positive integer value, but got num_samples=0"),
    ("dataset_error", "FileNotFoundError: [Errno 2] No such file or directory: '/d/meta/tasks.jsonl'"),
    (
        "video_decode",
        "av.error.InvalidDataError: [Errno 1094995529] Invalid data found when processing input",
    ),
    ("video_decode", "decord._ffi.base.DECORDError: [11:37:01] Check failed: st_nb >= 0"),
    ("video_decode", "RuntimeError: Requested next frame while there are no more frames left to decode."),
    (
        "checkpoint_corrupt",
        "safetensors_rust.SafetensorError: Error while deserializing header: HeaderTooLarge",
    ),
    (
        "wandb_auth",
        "wandb.errors.errors.CommError: Error uploading run: returned error 401: PERMISSION_ERROR",
    ),
    ("nonfinite_loss", "AssertionError: loss is nan"),
    ("nonfinite_loss", "FloatingPointError: gradients are Nan/Inf"),
    (
        "nonfinite_loss",
        "ValueError: Expected reals, but found invalid values:\ntensor([[nan, nan]])",
    ),
    ("node_failure", "ray.exceptions.NodeDiedError: Task failed"),
    ("driver_mismatch", "RuntimeError: cuDNN version incompatibility: PyTorch was compiled against 9"),
    ("driver_mismatch", "RuntimeError: FlashAttention only supports Ampere GPUs or newer."),
    ("gpu_binding", "RuntimeError: Tensor found on device cuda:1 but backend constrained to cuda:0"),
    ("no_gpu", "RuntimeError: Cannot access accelerator device when none is available."),
    ("checkpoint_mismatch", "ValueError: loaded state dict has a different number of parameter groups"),
    ("dataset_error", "AssertionError: One or both of the .idx and .bin files cannot be found at /d/x"),
    ("cuda_error", "RuntimeError: GET was unable to find an engine to execute this computation"),
    ("cuda_error", "RuntimeError: CUDA error: an illegal memory access was encountered"),
    ("exception", "FileNotFoundError: [Errno 2] No such file or directory: '/runs/oom_fix/notes.txt'"),
    ("storage_io", "OSError: [Errno 116] Stale file handle"),
    ("exception", "KeyError: 'out of memory'"),
    ("exception", "StopIteration"),
    ("storage_io", 'SafetensorError: Error while serializing: IoError(Os { message: "Input/output error" })'),
    ("process_limit", "pyo3_runtime.PanicException: ThreadPoolBuildError: Resource temporarily unavailable"),
    ("version_mismatch", "RuntimeError: Sharding this way requires torch >= 2.6"),
    ("version_mismatch", "TypeError: unsupported operand type(s) for |: 'type' and 'NoneType'"),
    ("checkpoint_mismatch", "AssertionError: depth value from checkpoint (2) is not equal to the argument"),
    ("worker_died", "RuntimeError: Engine core initialization failed."),
    ("rendezvous", "ConnectionError: Failed to connect to GCS at address 192.0.2.1:6379"),
    ("config_error", "ValueError: heads (14) must be a multiple of tensor_model_parallel_size (4)"),
    ("shape_mismatch", "RuntimeError: weight must be a 2D tensor"),
    ("shape_mismatch", "ValueError: expected 4D input (got 2D input)"),
    ("hf_offline", "urllib3.exceptions.MaxRetryError: (host='huggingface.co'): Max retries exceeded"),
]

BY_FRAME = [
    ("shared_memory", NO_SPACE, "/lib/multiprocessing/synchronize.py"),
    ("disk_full", NO_SPACE, "/src/train.py"),
    (
        "checkpoint_write",
        "PermissionError: [Errno 13] Permission denied",
        "/env/checkpoint/state_dict_saver.py",
    ),
    ("triton_cache_race", "json.decoder.JSONDecodeError: Expecting value", "/env/triton/runtime/cache.py"),
    ("dataset_error", "json.decoder.JSONDecodeError: Expecting value", "/src/data/dataset.py"),
    ("dataset_error", "ValueError: Error occurred in initializing dataset pick", "/src/data/dataset.py"),
    ("checkpoint_corrupt", "EOFError: Ran out of input", "/env/torch/serialization.py"),
    (
        "checkpoint_mismatch",
        "_pickle.UnpicklingError: Weights only load failed. This file",
        "/env/torch/serialization.py",
    ),
    ("exception", "EOFError: Ran out of input", "/src/train.py"),
    ("video_decode", "UnicodeDecodeError: 'utf-8' codec can't decode byte", "av/container/core.pyx"),
    ("rendezvous", "socket.gaierror: Name or service not known", "/env/torch/distributed/rendezvous.py"),
]

LAST_WORDS = [
    ("missing_library", "python: error while loading shared libraries: libpython3.10.so.1.0: cannot open"),
    ("import_error", "/env/bin/python: No module named scripts.train"),
    ("config_error", "train.py: error: unrecognized arguments: --lr"),
    ("config_error", "Could not override 'trainer.max_itr'."),
    ("launch_failed", "python3: can't open file '/src/tain.py': [Errno 2] No such file or directory"),
    ("launch_failed", "/var/spool/job77/slurm_script: line 9: torchrun: command not found"),
    ("launch_failed", "FATAL:   container creation failed: mount source /data does not exist"),
    ("storage_io", "python: can't open file '/src/train.py': [Errno 116] Stale file handle"),
    ("launch_failed", "ERROR: Unable to locate a modulefile for 'cuda/13'"),
    ("disk_full", "cp: error writing '/out/a': No space left on device"),
]

LOOK_ALIKES = [
    torch_log("memory allocation failed with OOM on device 1 while trying to allocate 4 bytes", 1, "W"),
    "[W305 10:00:00.1 socket.cpp:7] The client socket has failed to connect to [n1]:29500 (errno: 97)\n",
    "[E305 10:00:00.1 socket.cpp:7] The server socket has failed to listen on any local network address.\n",
    "2026-03-05 10:00:00.1: W dso_loader.cc:64] libnvinfer.so.7: cannot open shared object file\n",
    "/env/image.py:13: UserWarning: Failed to load image Python extension: undefined symbol: _ZN3c10\n",
    "[mov,mp4,m4a,3gp,3g2,mj2 @ 0x55d1c0] moov atom not found\n",
    "WARNING:root:No module named 'apex', using the native layer norm\n",
    "n1:5:5 [0] NCCL INFO NET/Plugin : libnccl-net.so: cannot open shared object file: No such file\n",
    "n1:5:5 [0] NCCL INFO socketPollConnect: connect returned Connection refused, retrying (1/34)\n",
    "apex is not installed (No module named 'apex'); falling back to torch\n",
    "wandb: Network error (ConnectionError), entering retry loop.\n",
    "ResourceWarning: Enable tracemalloc to get the object allocation traceback\n",
    "Validation Iteration 500: Loss: 0.3\n",
    "srun: error: ioctl(TIOCGWINSZ): Inappropriate ioctl for device\n",
]


@pytest.mark.parametrize(
    ("cause", "message", "file"), [(*row, "/src/train.py") for row in WORDINGS] + BY_FRAME
)
def test_exception_names_its_cause(cause, message, file):
    result = judge(err=traceback(message, 3, file, "load") + torchrun_saw(1, 3), sacct=FAILED)
    assert (result.cause, result.rank) == (cause, 3)


def in_package(package, source, message, function="run"):
    return f'  File "/env/site-packages/{package}/core.py", line 7, in {function}\n    {source}\n{message}'


NO_SUCH_ARGUMENT = "TypeError: Trainer.__init__() got an unexpected keyword argument 'tokenizer'"
NO_SUCH_NAME = "AttributeError: module 'numpy' has no attribute 'float'"
LOADING = "RuntimeError: Error(s) in loading state_dict for Net:\n\tMissing key(s) in state_dict: 'w'."


@pytest.mark.parametrize(
    ("message", "cause", "blame"),
    [
        ("OSError: [Errno 5] Input/output error: '/lustre/shard'", "storage_io", "cluster"),
        ("OSError: [Errno 107] Transport endpoint is not connected: '/mnt/bucket'", "storage_io", "cluster"),
        ("OSError: [Errno 116] Stale file handle", "storage_io", "cluster"),
        (
            in_package("PIL", "file.read(16)", "OSError: [Errno 5] Input/output error"),
            "storage_io",
            "cluster",
        ),
        (in_package("tqdm", "out.flush()", "OSError: [Errno 5] Input/output error"), "exception", None),
        ("RuntimeError: Detected mismatch between collectives on ranks.", "exception", "release"),
        ("RuntimeError: can't start new thread", "process_limit", "setup"),
        (in_package("trl", "super().__init__(", NO_SUCH_ARGUMENT), "version_mismatch", "setup"),
        (in_package("accelerate", "return call(*args, **kwargs)", NO_SUCH_ARGUMENT), "exception", None),
        (NO_SUCH_ARGUMENT, "exception", "release"),
        (in_package("gym", "np.float", NO_SUCH_NAME), "version_mismatch", "setup"),
        (NO_SUCH_NAME, "exception", "release"),
        (in_package("numpy", "raise Missing", NO_SUCH_NAME, "__getattr__"), "exception", "release"),
        (in_package("timm", "getattr(np, name)", NO_SUCH_NAME), "exception", None),
        (
            in_package("lib", "assert a", "AssertionError: a needs b", "validate_args"),
            "config_error",
            "setup",
        ),
        (
            in_package("lib", "go()", in_package("x", "a", "ValueError: a"), "validate_args"),
            "exception",
            None,
        ),
        (in_package("lib", "state['a']", "KeyError: 'a'", "load_checkpoint"), "checkpoint_mismatch", "setup"),
        (
            in_package("torch", "go()", "RuntimeError: expected scalar type Half but found"),
            "exception",
            "release",
        ),
        ("FileNotFoundError: [Errno 2] No such file or directory: 'net.pth.tar'", "exception", "setup"),
        ("PermissionError: [Errno 13] Permission denied: '/scratch'", "exception", "setup"),
        ("ImportError: Please upgrade transformers to use this model", "import_error", "release"),
        (LOADING, "checkpoint_mismatch", "setup"),
        (LOADING + "\n\tsize mismatch for b: copying", "shape_mismatch", "release"),
        ("ValueError: Total available GPUs 2.0 is less than total desired GPUs 8", "gpu_binding", "setup"),
        (
            in_package("tensor_parallel", "go()", "AssertionError: 7 is not divisible by 2"),
            "config_error",
            "setup",
        ),
        ("RuntimeError: [gloo/transport/tcp/pair.cc:9] connect [::2]:5: No route", "nccl_network", "cluster"),
    ],
)
def test_the_words_and_the_frames_show_who_is_to_blame(message, cause, blame):
    result = judge(err=traceback(message), sacct=FAILED)
    assert (result.cause, result.blame) == (cause, blame)


@pytest.mark.parametrize(
    ("message", "advice"),
    [
        (INDUCTOR + "RuntimeError: Failed to find C compiler.", "C compiler"),
        (INDUCTOR + "OutOfResources: out of resource: shared memory, Required: 9", "num_stages"),
        (
            "RuntimeError: Error building extension 'a': Unsupported gpu architecture 'compute_90'",
            "architecture",
        ),
        ("ValueError: No available memory for the cache blocks.", "gpu_memory_utilization"),
    ],
)
def test_the_remedy_fits_the_failure(message, advice):
    assert advice in judge(err=traceback(message), sacct=FAILED).remedy


def test_an_earlier_line_can_say_why_cudnn_found_no_engine():
    warning = "Could not load library libcudnn_cnn.so.8. Error: /lib/libcudnn_cnn.so.8: undefined symbol: a\n"
    err = warning + traceback("RuntimeError: FIND was unable to find an engine to execute this computation")
    assert judge(err=err, sacct=FAILED).cause == "missing_library"


@pytest.mark.parametrize(("cause", "line"), LAST_WORDS)
def test_last_words_explain_an_exit_with_no_traceback(cause, line):
    assert judge("", f"{line}\n{torchrun_saw(1, 0)}", FAILED).cause == cause
    assert judge("", f"{line}\n", FAILED).cause == cause


@pytest.mark.parametrize("line", LOOK_ALIKES)
def test_look_alike_neither_fails_a_run_nor_takes_the_blame(line):
    result = judge(steps() + line, line)
    assert (result.verdict, result.iters) == ("PASS", 20)
    assert judge(err=line + traceback("KeyError: 'x'") + line, sacct=FAILED).cause == "exception"
    assert judge(err=line + torchrun_saw(1, 0), sacct=FAILED).cause == "exception"


def test_every_signature_has_a_cause_with_a_remedy():
    assert {signature.cause for signature in signatures(LogFormat())} <= set(causes())


def test_recipe_signature_comes_before_the_built_in_ones():
    own = {"cause": "vae_oom", "pattern": "out of memory", "within": "vae.py", "remedy": "Decode fewer."}
    err = traceback("RuntimeError: CUDA error: out of memory", file="/src/vae.py")
    result = judge(err=err, sacct=FAILED, format=LogFormat(signatures=[own]))
    assert (result.cause, result.remedy) == ("vae_oom", "Decode fewer.")


def test_fatal_recipe_signature_fails_a_clean_exit_from_stdout():
    own = {"cause": "no_checkpoint", "pattern": "(?i)exception when saving", "fatal": True}
    result = judge(
        steps() + "Encountered Exception when saving checkpoint\n", format=LogFormat(signatures=[own])
    )
    assert (result.cause, result.evidence) == (
        "no_checkpoint",
        ["Encountered Exception when saving checkpoint"],
    )
