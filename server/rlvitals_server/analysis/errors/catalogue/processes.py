"""Workers, simulators and the machine."""

from rlvitals_server.analysis.errors.catalogue.entry import Entry, Explanation, mentions

_WORKER_ADVICE = (
    "Look above for the worker's own traceback. If there is none, it was killed: check `dmesg` "
    "or the job's log for out-of-memory, and run with `python -X faulthandler` for a segfault."
)
_WHY_KILLED = "Look in `dmesg` or the job's log for the reason."
_EXIT = r"(exit(ed)? (with)? (code|status)|return code|exit signal) [:=]? \(?"
_NATIVE = Explanation(
    "native_crash",
    "Native code crashed",
    "The process died of a fault in native code, such as a simulator, a driver or a compiled "
    "library. Python raises no exception for that.",
    "Look at the call in the innermost Python frame, which `python -X faulthandler` prints. Then "
    "run that library alone: give it finite values of the right shape, use it from one thread, "
    "and not after it was closed or forked.",
)

ENTRIES = (
    Entry(
        r"env runner \d+ has not answered within sample_timeout_s",
        Explanation(
            "simulator_timeout",
            "An env runner does not answer",
            "RLlib waits that long for it in every training step, and does not replace it.",
            "Look for an env step or reset that never returns. If the env is only slow, raise "
            "`sample_timeout_s` or shorten the fragments.",
        ),
    ),
    Entry(
        r"finished its bootstrapping phase|attempt has been made to start a new process before"
        r"|attempt to start a new process before",
        Explanation(
            "missing_main_guard",
            "The script has no `__main__` guard",
            "Each worker process imports the script afresh, and without an `if __name__ == "
            '"__main__":` guard it tries to start workers of its own. A broken pipe after this is '
            "only how the trainer noticed.",
            'Move all that makes envs or trains under `if __name__ == "__main__":`.',
        ),
    ),
    Entry(
        r"daemonic processes are not allowed to have children",
        Explanation(
            "bad_setting",
            "A worker tried to start a process",
            "A daemon process, such as a vectorised env's worker or a pool's, may start no "
            "processes of its own.",
            "Use `DummyVecEnv` or `SyncVectorEnv` at one of the two levels, or pass "
            "`daemon=False` to `AsyncVectorEnv`.",
        ),
    ),
    Entry(
        r"cannot re-initialize cuda in forked subprocess",
        Explanation(
            "gpu_error",
            "A forked process used CUDA",
            "CUDA was in use before the process forked, and a forked child cannot use it.",
            "Start workers with the method `spawn`, or keep them on the CPU.",
        ),
    ),
    Entry(
        r"(cannot|cant) (pickle|get local object)|could not (pickle|serialize)"
        r"|objects containing pointers cannot be pickled|pickling of .{1,80} is not enabled"
        r"|no default __reduce__ due to|cowardly refusing to serialize",
        Explanation(
            "not_picklable",
            "An object cannot be pickled",
            "Something was to be sent to a worker, copied or saved, and it holds an object that "
            "pickle refuses: a lock, a file, a window, a simulator's handle or a local function.",
            "Make the env inside the function that each worker calls, and keep such objects out "
            "of `info` and off the model. SB3's `save` takes `exclude=[...]`.",
        ),
        general=True,
    ),
    Entry(
        r"winerror 1455|paging file is too small|error 1455",
        Explanation(
            "out_of_memory",
            "Windows ran out of virtual memory",
            "Memory and the paging file are full. Each worker process loads PyTorch, and a build "
            "for CUDA reserves gigabytes in every one.",
            "Use fewer workers, enlarge the paging file, or install PyTorch's CPU build.",
        ),
        printed=True,
    ),
    Entry(
        r"(cuda|mps backend|hip|xpu) (error:)? out of memory|cuda_?error_?out_?of_?memory"
        r"|(cublas|cudnn)_status_alloc_failed|oom when allocating tensor"
        r"|resource_exhausted: out of memory|cuda runtime error \(2\)",
        Explanation(
            "out_of_memory",
            "The GPU ran out of memory",
            "The GPU ran out of memory.",
            "If it came at the first update, lower the batch size. If it came late, look for "
            "tensors that are kept with their graph, such as a list of losses without `.item()`.",
        ),
        printed=True,
    ),
    Entry(
        r"out of shared memory|insufficient shared memory|unable to write to file </torch_"
        r"|objectstorefullerror",
        Explanation(
            "out_of_memory",
            "Shared memory is full",
            "The memory that the processes share is full. Docker gives a container only 64 MB.",
            "Enlarge `/dev/shm` (Docker's `--shm-size`) or the object store, or use fewer workers.",
        ),
        printed=True,
    ),
    Entry(
        r"(?<!outof)memoryerror|defaultcpuallocator: (cant allocate|not enough) memory"
        r"|oom[-_]kill|out of memory: kill|node running low on memory|std::bad_alloc"
        r"|cannot allocate memory(?!instatic)|unable to allocate [\d.]+ [kmgt]ib"
        r"|rayoutofmemoryerror|exceeded (job|step) memory limit",
        Explanation(
            "out_of_memory",
            "Memory ran out",
            "The machine or the job ran out of memory.",
            "Compare the replay or rollout buffer's size with the limit: a replay buffer takes "
            "its memory only as it fills. If that fits, look for a leak in the environment.",
        ),
        printed=True,
    ),
    Entry(
        r"no space left on device|disk quota exceeded|not enough space on the disk"
        r"|pytorchstreamwriter failed writing",
        Explanation(
            "disk_full",
            "The disk is full",
            "A write failed, as it does when the disk or your quota on it is full.",
            "Free some space, keep fewer checkpoints, and do not trust the last one.",
        ),
        printed=True,
    ),
    Entry(
        r"too many open files|received 0 items of ancdata",
        Explanation(
            "too_many_files",
            "Too many files are open",
            "The process has used up its file descriptors. Each worker, log and shared tensor "
            "holds some until it is closed.",
            "Close each env and writer that you are done with, as after a trial of a search, or "
            "raise `ulimit -n`.",
        ),
    ),
    Entry(
        r"address already in use|unityworkerinuseexception|worker number \d+ is still in use"
        r"|only one usage of each socket address",
        Explanation(
            "port_in_use",
            "The port is taken",
            "Another process has this port: most often another training, or a simulator that an "
            "earlier one left running.",
            "End that process or choose another port. For Unity that is `--base-port` or "
            "`worker_id`.",
        ),
    ),
    Entry(
        r"unitytimeoutexception|unity environment took too long to respond",
        Explanation(
            "simulator_timeout",
            "Unity did not answer",
            "Unity did not answer in time. It was not started, has crashed or hangs, or no agent "
            "in the scene asks for decisions.",
            "Press Play within the time limit, or raise `--timeout-wait`. Check that Behavior Type "
            "is Default, and that the Unity and Python packages are of one release. On a server, "
            "pass `--no-graphics`. A build's own errors are in its Player log.",
        ),
    ),
    Entry(
        r"time-?out of \d+ms while waiting for the simulator|call to \w{1,20} has timed out after",
        Explanation(
            "simulator_timeout",
            "The simulator did not answer",
            "The simulator did not answer in time. It is not running, has crashed, or is too slow.",
            "Check that it runs, at this address and in the client's version, and read its own "
            "log. If it is only slow, raise the timeout.",
        ),
    ),
    Entry(
        r"environment shut down with return code|unitycommunicatorstopped|communicator has (exited"
        r"|stopped)|connection closed by sumo|vizdoomunexpectedexit|signalexception: signal"
        r"|not connected to physics server",
        Explanation(
            "simulator_died",
            "The simulator has gone",
            "The simulator ended or was closed while the trainer still used it.",
            "Read the simulator's own log for the reason. Check that nothing closes it early, such "
            "as another env in the same process.",
        ),
    ),
    Entry(
        r"couldnt launch the .{1,200} environment|provided filename does not match any environ"
        r"|error when trying to launch environment",
        Explanation(
            "env_not_found",
            "Unity's build cannot be started",
            "No Unity build for this system is at that path, or it may not be executed.",
            "Give the path of the built executable, and `chmod -R 755` its folder. Leave the path "
            "out to train in the Editor.",
        ),
    ),
    Entry(
        r"omp: error #15",
        Explanation(
            "version_mismatch",
            "Two OpenMP runtimes are loaded",
            "Two packages each brought their own OpenMP runtime, and the second ended the process.",
            "Install NumPy and PyTorch from one source, pip or conda, in a new environment.",
        ),
        printed=True,
    ),
    Entry(
        r"(windows fatal exception|oserror: exception): (access violation|stack overflow)"
        r"|segmentation fault|fatal python error: (aborted|bus error|illegal instr|floating)"
        r"|(aborted|bus error|illegal instruction) \(core dumped\)|illegal hardware instruction"
        r"|(0x)?c0000(005|0fd|409|374|01d)(?![\da-f]{4})|(?<![\d.])(-1073741819|3221225477)(?!\d)"
        rf"|{_EXIT}(139|134|-11|-6)(?![\d.])|^sig(segv|abrt|bus|ill|fpe):"
        r"|sigsegv received|(signal|by|caught) :? (11)? [:(]? sigsegv",
        _NATIVE,
        printed=True,
    ),
    Entry(
        r"due to time limit",
        Explanation(
            "lost",
            "The job ran out of time",
            "The scheduler ended the job at its time limit.",
            "Ask for more time, or save checkpoints and resume in the next job.",
        ),
        when=mentions("cancelled"),
        printed=True,
    ),
    Entry(
        rf"^killed(:9)?$|:line\d+:\d+killed|^(zsh:|\[\d\]\+?\d*)killed|{_EXIT}(137|-9)(?![\d.])",
        Explanation(
            "lost",
            "The process was killed",
            "The process was killed from outside, most often for using too much memory.",
            _WHY_KILLED,
        ),
        when=lambda failure: not failure.frames,  # or it is some other process
        printed=True,
    ),
    Entry(
        r"^sigkill:",
        Explanation(
            "exception",
            "The process was killed",
            "That is most often the out-of-memory killer, or a scheduler's time limit.",
            _WHY_KILLED,
        ),
    ),
    Entry(
        r"(?<!except)(eoferror|brokenpipeerror|connectionreseterror)",
        Explanation(
            "worker_died",
            "A worker process died",
            "An environment's worker process died, or the trainer that it served. The broken pipe "
            "is only how the other one noticed, and says nothing about why.",
            f"{_WORKER_ADVICE} With the envs in one process, as in SB3's `DummyVecEnv`, the real "
            "error shows in the trainer itself.",
        ),
        when=mentions(
            r"subproc_?vec_?env|async_vector_env|subprocess_env_manager|shmem_vec_env"
            r"|multiprocessing.?connection\.py"
        ),
    ),
    Entry(
        r"the (actor|worker) died unexpectedly|a worker died or was killed while executing",
        Explanation(
            "worker_died",
            "A worker process died",
            "One of Ray's worker processes died.",
            _WORKER_ADVICE,
        ),
        printed=True,
    ),
    Entry(
        r"trials did not complete",
        Explanation(
            "worker_died",
            "A trial failed",
            "Ray Tune only reports that a trial failed, and not why.",
            "Explain that trial's `error.txt`, whose path is in the table above this.",
        ),
    ),
    Entry(
        r"watchdog caught collective operation timeout|childfailederror"
        r"|process(es)? in the process pool was terminated abruptly",
        Explanation(
            "worker_died",
            "Another process of the job died or hangs",
            "This process only noticed that another one had died or stopped taking part.",
            _WORKER_ADVICE,
        ),
    ),
    Entry(
        r"maximum recursion depth exceeded",
        Explanation(
            "not_picklable",
            "A wrapper's `__getattr__` calls itself",
            "`__getattr__` reads an attribute that is not set yet, as while an object is copied "
            "or unpickled, and so calls itself.",
            "Have it raise `AttributeError` for the wrapped attribute's own name, and for names "
            "that begin with `_`.",
        ),
        when=lambda failure: (
            [frame.function for frame in failure.frames[-2:]] == ["__getattr__"] * 2
        ),
        general=True,
    ),
)
