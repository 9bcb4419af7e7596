; The thread pool: `Parallel` of backends/executable.py, over pthreads.
;
; The caller deals the range into one share for each worker, opens the gate, and works as worker 0.
; A worker passes the gate, drains its own share in chunks, then the others' shares, and leaves.
; Once the caller finds every share empty it closes the gate, and waits only for those still inside.
; So a worker that is asleep or late holds nobody up, and never sees half of a job.
;
; The gate alone orders plain memory, on a weak model too: opening it releases the job and the
; inputs to each worker that passes, and leaving releases that worker's results to the caller. So a
; share's counter needs no order of its own.
;
; Names that start with a dollar sign are filled in by native.py.

%Job = type { ptr, ptr, i64, i64 }  ; task, buffers, grain, width (how many workers it is for)
%Share = type { i64, i64, [112 x i8] }  ; next, end; alone on a pair of cache lines
%Bed = type { i64, [120 x i8], [128 x i8], [128 x i8] }  ; asleep, padding, mutex, condition

; From the top: the job's serial number (32 bits), its width or 0 once it is closed (16 bits),
; and the number of workers inside (16 bits).
@gate = internal global i64 0, align 128
@job = internal global %Job zeroinitializer, align 128
@shares = internal global [$max_threads x %Share] zeroinitializer, align 128
@beds = internal global [$max_threads x %Bed] zeroinitializer, align 128
@busy = internal global i64 0, align 128  ; whether a caller has the pool
@workers = internal global i64 1  ; how many there are, counting the caller
@eggtile_limit = global i64 $max_threads  ; how many there may be

define void @eggtile_parallel(ptr %task, ptr %buffers, i64 %count, i64 %least, i64 %threads) {
entry:
  %empty = icmp slt i64 %count, 1
  br i1 %empty, label %done, label %measure
measure:
  %grain = call i64 @llvm.smax.i64(i64 %least, i64 1)
  %limit = load atomic i64, ptr @eggtile_limit monotonic, align 8
  %allowed = call i64 @llvm.smin.i64(i64 %threads, i64 %limit)
  %grains = udiv i64 %count, %grain
  %wanted = call i64 @llvm.smin.i64(i64 %allowed, i64 %grains)
  %several = icmp sgt i64 %wanted, 1
  br i1 %several, label %claim, label %serial
claim:
  %was.busy = atomicrmw xchg ptr @busy, i64 1 acquire
  %ours = icmp eq i64 %was.busy, 0
  br i1 %ours, label %parallel, label %serial
parallel:
  %width = call i64 @start_workers(i64 %wanted)
  %job.0 = insertvalue %Job poison, ptr %task, 0
  %job.1 = insertvalue %Job %job.0, ptr %buffers, 1
  %job.2 = insertvalue %Job %job.1, i64 %grain, 2
  %job.3 = insertvalue %Job %job.2, i64 %width, 3
  store %Job %job.3, ptr @job
  call void @deal(i64 %count, i64 %width)
  %closed = load atomic i64, ptr @gate monotonic, align 8
  %numbered = add i64 %closed, u0x100000000
  %width.field = shl i64 %width, 16
  %open = or i64 %numbered, %width.field
  store atomic i64 %open, ptr @gate seq_cst, align 8
  call void @work(i64 0)
  call void @close_gate()
  store atomic i64 0, ptr @busy release, align 8
  ret void
serial:
  call void %task(ptr %buffers, i64 0, i64 %count, i64 0)
  ret void
done:
  ret void
}

; In the child of a fork, where the workers do not exist.
define void @eggtile_forget_workers() {
  store i64 0, ptr @gate
  store i64 0, ptr @busy
  store i64 1, ptr @workers
  ret void
}

; Returns how many workers the job can have: fewer than wanted if the system refuses a thread.
define internal i64 @start_workers(i64 %wanted) {
entry:
  %thread = alloca i64
  %all.signals = alloca [128 x i8], align 8
  %our.signals = alloca [128 x i8], align 8
  br label %loop
loop:
  %id = load i64, ptr @workers
  %enough = icmp sge i64 %id, %wanted
  br i1 %enough, label %done, label %start
start:
  %asleep = getelementptr %Bed, ptr @beds, i64 %id, i32 0
  %mutex = getelementptr %Bed, ptr @beds, i64 %id, i32 2
  %condition = getelementptr %Bed, ptr @beds, i64 %id, i32 3
  store i64 0, ptr %asleep
  call i32 @pthread_mutex_init(ptr %mutex, ptr null)
  call i32 @pthread_cond_init(ptr %condition, ptr null)
  ; The worker inherits a full mask, which leaves Ctrl-C to Python's threads.
  call i32 @sigfillset(ptr %all.signals)
  call i32 @pthread_sigmask(i32 $sig_setmask, ptr %all.signals, ptr %our.signals)
  %argument = inttoptr i64 %id to ptr
  %error = call i32 @pthread_create(ptr %thread, ptr null, ptr @worker, ptr %argument)
  call i32 @pthread_sigmask(i32 $sig_setmask, ptr %our.signals, ptr null)
  %refused = icmp ne i32 %error, 0
  br i1 %refused, label %short, label %started
started:
  %workers = add i64 %id, 1
  store i64 %workers, ptr @workers
  br label %loop
short:
  ret i64 %id
done:
  ret i64 %wanted
}

; Equal contiguous shares, so that a worker meets the same data in each kernel and each call.
define internal void @deal(i64 %count, i64 %width) {
entry:
  %each = udiv i64 %count, %width
  %spare = urem i64 %count, %width
  br label %loop
loop:
  %id = phi i64 [0, %entry], [%id.next, %loop]
  %begin = phi i64 [0, %entry], [%end, %loop]
  %longer = icmp ult i64 %id, %spare
  %extra = zext i1 %longer to i64
  %length = add i64 %each, %extra
  %end = add i64 %begin, %length
  %next.at = getelementptr %Share, ptr @shares, i64 %id, i32 0
  %end.at = getelementptr %Share, ptr @shares, i64 %id, i32 1
  store i64 %begin, ptr %next.at
  store i64 %end, ptr %end.at
  %id.next = add i64 %id, 1
  %again = icmp ult i64 %id.next, %width
  br i1 %again, label %loop, label %done
done:
  ret void
}

; One worker's part in the job: its own share, and then each of the others in turn.
define internal void @work(i64 %id) {
entry:
  %job = load %Job, ptr @job
  %width = extractvalue %Job %job, 3
  call void @wake_children(i64 %id, i64 %width)
  br label %loop
loop:
  %owner = phi i64 [%id, %entry], [%owner.next, %loop]
  call void @drain(i64 %owner, i64 %id)
  %following = add i64 %owner, 1
  %wraps = icmp eq i64 %following, %width
  %owner.next = select i1 %wraps, i64 0, i64 %following
  %round = icmp eq i64 %owner.next, %id
  br i1 %round, label %done, label %loop
done:
  ret void
}

; A chunk is a quarter of what is left of the share: few calls at first, and a fine balance at last.
define internal void @drain(i64 %owner, i64 %id) {
entry:
  %job = load %Job, ptr @job
  %task = extractvalue %Job %job, 0
  %buffers = extractvalue %Job %job, 1
  %grain = extractvalue %Job %job, 2
  %next.at = getelementptr %Share, ptr @shares, i64 %owner, i32 0
  %end.at = getelementptr %Share, ptr @shares, i64 %owner, i32 1
  %end = load i64, ptr %end.at
  br label %look
look:
  %begin = load atomic i64, ptr %next.at monotonic, align 8
  %left = sub i64 %end, %begin
  %empty = icmp eq i64 %left, 0
  br i1 %empty, label %done, label %claim
claim:
  %quarter = lshr i64 %left, 2
  %chunk = call i64 @llvm.smax.i64(i64 %quarter, i64 %grain)
  %rest = sub i64 %left, %chunk
  %last = icmp slt i64 %rest, %grain
  %length = select i1 %last, i64 %left, i64 %chunk
  %stop = add i64 %begin, %length
  %race = cmpxchg ptr %next.at, i64 %begin, i64 %stop monotonic monotonic
  %won = extractvalue { i64, i1 } %race, 1
  br i1 %won, label %run, label %look
run:
  call void %task(ptr %buffers, i64 %begin, i64 %stop, i64 %id)
  br label %look
done:
  ret void
}

; Let nobody else in, and wait for those who are finishing their last chunk.
define internal void @close_gate() {
entry:
  atomicrmw and ptr @gate, i64 u0xFFFFFFFF0000FFFF seq_cst
  br label %look
look:
  %turn = phi i64 [0, %entry], [%turn.next, %wait]
  %gate = load atomic i64, ptr @gate acquire, align 8
  %inside = and i64 %gate, u0xFFFF
  %alone = icmp eq i64 %inside, 0
  br i1 %alone, label %done, label %wait
wait:
  %turn.next = call i64 @relax(i64 %turn)
  br label %look
done:
  ret void
}

; Workers never end. They are asleep when the process exits, or spin in code that stays mapped.
define internal ptr @worker(ptr %argument) {
entry:
  %id = ptrtoint ptr %argument to i64
  br label %loop
loop:
  %last = phi i64 [-1, %entry], [%serial, %loop]
  %serial = call i64 @pass_gate(i64 %id, i64 %last)
  call void @work(i64 %id)
  atomicrmw sub ptr @gate, i64 1 release
  br label %loop
}

; Whether the gate is open to this worker, for another job than its last.
define internal i1 @invites(i64 %gate, i64 %id, i64 %last) {
  %serial = lshr i64 %gate, 32
  %new = icmp ne i64 %serial, %last
  %upper = lshr i64 %gate, 16
  %width = and i64 %upper, u0xFFFF
  %needed = icmp ult i64 %id, %width
  %invited = and i1 %new, %needed
  ret i1 %invited
}

; Wait for a job, spinning and then asleep, and enter it. Returns its serial number.
define internal i64 @pass_gate(i64 %id, i64 %last) {
entry:
  br label %awake
awake:
  %since = call i64 @nanoseconds()
  br label %look
look:
  %turn = phi i64 [0, %awake], [%turn, %enter], [%turn.next, %wait], [%turn.next, %clock]
  %gate = load atomic i64, ptr @gate monotonic, align 8
  %invited = call i1 @invites(i64 %gate, i64 %id, i64 %last)
  br i1 %invited, label %enter, label %wait
enter:
  %with.us = add i64 %gate, 1
  %race = cmpxchg ptr @gate, i64 %gate, i64 %with.us seq_cst monotonic
  %won = extractvalue { i64, i1 } %race, 1
  br i1 %won, label %inside, label %look
inside:
  %serial = lshr i64 %gate, 32
  ret i64 %serial
wait:
  %turn.next = call i64 @relax(i64 %turn)
  %phase = and i64 %turn.next, 63
  %due = icmp eq i64 %phase, 0
  br i1 %due, label %clock, label %look
clock:
  %now = call i64 @nanoseconds()
  %waited = sub i64 %now, %since
  %tired = icmp sgt i64 %waited, $spin_ns
  br i1 %tired, label %sleep, label %look
sleep:
  call void @sleep_until_woken(i64 %id, i64 %last)
  br label %awake
}

; The worker says that it is asleep and then looks at the gate; the caller opens the gate and then
; looks for sleepers, as does a worker that has passed it. All are seq_cst, so one sees the other.
define internal void @sleep_until_woken(i64 %id, i64 %last) {
entry:
  %asleep.at = getelementptr %Bed, ptr @beds, i64 %id, i32 0
  %mutex = getelementptr %Bed, ptr @beds, i64 %id, i32 2
  %condition = getelementptr %Bed, ptr @beds, i64 %id, i32 3
  call i32 @pthread_mutex_lock(ptr %mutex)
  store atomic i64 1, ptr %asleep.at seq_cst, align 8
  %gate = load atomic i64, ptr @gate seq_cst, align 8
  %invited = call i1 @invites(i64 %gate, i64 %id, i64 %last)
  br i1 %invited, label %done, label %wait
wait:
  call i32 @pthread_cond_wait(ptr %condition, ptr %mutex)
  %asleep = load atomic i64, ptr %asleep.at monotonic, align 8
  %woken = icmp eq i64 %asleep, 0
  br i1 %woken, label %done, label %wait
done:
  store atomic i64 0, ptr %asleep.at monotonic, align 8
  call i32 @pthread_mutex_unlock(ptr %mutex)
  ret void
}

; Worker i wakes 4i + 1 to 4i + 4, so that nobody pays for more than four system calls.
define internal void @wake_children(i64 %id, i64 %width) {
entry:
  %before = mul i64 %id, 4
  %after = add i64 %before, 5
  %stop = call i64 @llvm.smin.i64(i64 %after, i64 %width)
  br label %loop
loop:
  %previous = phi i64 [%before, %entry], [%child, %look], [%child, %wake]
  %child = add i64 %previous, 1
  %exists = icmp slt i64 %child, %stop
  br i1 %exists, label %look, label %done
look:
  %asleep.at = getelementptr %Bed, ptr @beds, i64 %child, i32 0
  %asleep = load atomic i64, ptr %asleep.at seq_cst, align 8
  %awake = icmp eq i64 %asleep, 0
  br i1 %awake, label %loop, label %wake
wake:
  %mutex = getelementptr %Bed, ptr @beds, i64 %child, i32 2
  %condition = getelementptr %Bed, ptr @beds, i64 %child, i32 3
  call i32 @pthread_mutex_lock(ptr %mutex)
  store atomic i64 0, ptr %asleep.at monotonic, align 8
  call i32 @pthread_mutex_unlock(ptr %mutex)
  call i32 @pthread_cond_signal(ptr %condition)
  br label %loop
done:
  ret void
}

; One turn of a spin; returns the next turn's number. It yields now and then, in case the thread
; that it waits for needs this CPU.
define internal i64 @relax(i64 %turn) {
entry:
  %turn.next = add i64 %turn, 1
  %phase = and i64 %turn.next, 1023
  %due = icmp eq i64 %phase, 0
  br i1 %due, label %yield, label %pause
yield:
  call i32 @sched_yield()
  ret i64 %turn.next
pause:
  $pause
  ret i64 %turn.next
}

define internal i64 @nanoseconds() {
  %time.at = alloca { i64, i64 }
  call i32 @clock_gettime(i32 $clock_monotonic, ptr %time.at)
  %time = load { i64, i64 }, ptr %time.at
  %seconds = extractvalue { i64, i64 } %time, 0
  %fraction = extractvalue { i64, i64 } %time, 1
  %whole = mul i64 %seconds, 1000000000
  %total = add i64 %whole, %fraction
  ret i64 %total
}

declare i32 @clock_gettime(i32, ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_signal(ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_sigmask(i32, ptr, ptr)
declare i32 @sched_yield()
declare i32 @sigfillset(ptr)
declare i64 @llvm.smax.i64(i64, i64)
declare i64 @llvm.smin.i64(i64, i64)
$pause_declared
