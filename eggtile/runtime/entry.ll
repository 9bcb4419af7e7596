; The way from Python into a program: two METH_FASTCALL functions that serve every program.
;
; Their `self` is a tuple that starts with the address of a %Plan, which entry.py lays out. They
; return a tuple of the results, or NotImplemented if an argument cannot be used just as it is.
; This file is compiled as one module with pool.ll.

%Plan = type {
  ptr,  ; 0  eggtile_run
  ptr,  ; 1  a %Slot for each input, and then each result
  i64,  ; 2  the number of inputs
  i64,  ; 3  of results
  i64,  ; 4  of checks
  i64,  ; 5  of weights
  ptr,  ; 6  the weights' addresses
  ptr,  ; 7  a list of idle arenas
  ptr,  ; 8  its `pop`
  ptr,  ; 9  () -> a new arena
  ptr,  ; 10 (check, value) -> raises
  ptr,  ; 11 numpy.ndarray
  ptr,  ; 12 NotImplemented
  i64,  ; 13 whether a run has been seen to be too brief to release the GIL for
  ptr,  ; 14 a list to hold interrupts in, if it writes to an input; or else null
  i64   ; 15 whether it has loops or requests
}
%Slot = type {
  ptr, i64, ptr, i64,  ; 0 dtype, 1 rank, 2 extents, 3 bytes
  ptr,  ; 4 () -> a new array
  i64,  ; 5 the flags that an array must have
  i64,  ; 6 of a donated result, the number of its input; or else -1
  ptr,  ; 7 its strides in bytes, unless it is dense
  i64   ; 8 the bytes from its first element to its lowest
}

; NumPy's PyArrayObject, whose layout is part of its ABI.
%Array = type {
  [$before_type x i8], ptr,  ; 1 type
  ptr, i32, ptr, ptr,  ; 2 data, 3 rank, 4 extents, 5 strides
  ptr, ptr, i32  ; 6 base, 7 dtype, 8 flags
}

%Method = type { ptr, ptr, i32, ptr }  ; PyMethodDef; 128 is METH_FASTCALL
@name = private constant [8 x i8] c"program\00"
@two_integers = private constant [3 x i8] c"LL\00"
@eggtile_server = global ptr null  ; (table, count) -> None
@eggtile_call = global %Method { ptr @name, ptr @call, i32 128, ptr null }
@eggtile_call_into = global %Method { ptr @name, ptr @call_into, i32 128, ptr null }

; call(*inputs)
define internal ptr @call(ptr %self, ptr %args, i64 %given) {
  %results = call ptr @enter(ptr %self, ptr %args, i64 %given, i1 false)
  ret ptr %results
}

; call_into(*inputs, *results)
define internal ptr @call_into(ptr %self, ptr %args, i64 %given) {
  %results = call ptr @enter(ptr %self, ptr %args, i64 %given, i1 true)
  ret ptr %results
}

define internal ptr @enter(ptr %self, ptr %args, i64 %given, i1 %into) {
entry:
  %address = call ptr @PyTuple_GetItem(ptr %self, i64 0)
  %plan.at = call ptr @PyLong_AsVoidPtr(ptr %address)
  %plan = load %Plan, ptr %plan.at
  %slots = extractvalue %Plan %plan, 1
  %inputs = extractvalue %Plan %plan, 2
  %results = extractvalue %Plan %plan, 3
  %checks = extractvalue %Plan %plan, 4
  %weights = extractvalue %Plan %plan, 5
  %ndarray = extractvalue %Plan %plan, 11
  %arrays = add i64 %inputs, %results
  %first.weight = add i64 %arrays, %checks
  %last = add i64 %first.weight, %weights
  %count = add i64 %last, 1
  %buffers = alloca ptr, i64 %count
  %verdicts = alloca i64, i64 %checks
  %expected = select i1 %into, i64 %arrays, i64 %inputs
  %counted = icmp eq i64 %given, %expected
  br i1 %counted, label %arguments, label %decline

arguments:
  %i = phi i64 [0, %entry], [%i.next, %accept], [%i.next, %writes]
  %i.next = add i64 %i, 1
  %more = icmp slt i64 %i, %given
  br i1 %more, label %argument, label %gather
argument:
  %array.at = getelementptr ptr, ptr %args, i64 %i
  %array = load ptr, ptr %array.at
  %slot = getelementptr %Slot, ptr %slots, i64 %i
  %is.result = icmp sge i64 %i, %inputs
  %fits = call i1 @fits(ptr %array, ptr %ndarray, ptr %slot)
  br i1 %fits, label %accept, label %decline
accept:
  call void @bind_lowest(ptr %buffers, i64 %i, ptr %array, ptr %slots)
  br i1 %is.result, label %writes, label %arguments
writes:
  %overlaps = call i1 @overlaps_earlier(ptr %buffers, ptr %slots, i64 %i)
  br i1 %overlaps, label %decline, label %arguments

gather:
  %tuple = call ptr @gather_results(ptr %plan.at, ptr %buffers, ptr %args, i1 %into)
  %no.tuple = icmp eq ptr %tuple, null
  br i1 %no.tuple, label %raise, label %prepare
prepare:
  %check.buffers = getelementptr ptr, ptr %buffers, i64 %arrays
  call void @bind_verdicts(ptr %check.buffers, ptr %verdicts, i64 %checks)
  %weight.buffers = getelementptr ptr, ptr %buffers, i64 %first.weight
  %weight.addresses = extractvalue %Plan %plan, 6
  %weight.bytes = mul i64 %weights, 8
  call ptr @memcpy(ptr %weight.buffers, ptr %weight.addresses, i64 %weight.bytes)
  %ran = call i1 @run_in_arena(ptr %plan.at, ptr %buffers, i64 %last)
  br i1 %ran, label %judge, label %raise
judge:
  %fail = extractvalue %Plan %plan, 10
  %passed = call i1 @all_passed(ptr %verdicts, i64 %checks, ptr %fail)
  br i1 %passed, label %done, label %failed
done:
  %held = extractvalue %Plan %plan, 14
  call void @hold_interrupt(ptr %held)
  ret ptr %tuple

failed:  ; its gated kernels have not run, so its time says nothing
  %brief.at = getelementptr %Plan, ptr %plan.at, i64 0, i32 13
  store i64 0, ptr %brief.at
  br label %raise
raise:
  call void @Py_DecRef(ptr %tuple)
  ret ptr null
decline:
  %not.implemented = extractvalue %Plan %plan, 12
  call void @Py_IncRef(ptr %not.implemented)
  ret ptr %not.implemented
}

; Run the handlers of any signals that have come, and keep what one raises in a list, if there is
; one. Python would raise it as this call returns, and so between the caller's writes.
define internal void @hold_interrupt(ptr %list) {
entry:
  %type.at = alloca ptr
  %error.at = alloca ptr
  %trace.at = alloca ptr
  %no.list = icmp eq ptr %list, null
  br i1 %no.list, label %done, label %look
look:
  %status = call i32 @PyErr_CheckSignals()
  %quiet = icmp eq i32 %status, 0
  br i1 %quiet, label %done, label %hold
hold:
  call void @PyErr_Fetch(ptr %type.at, ptr %error.at, ptr %trace.at)
  call void @PyErr_NormalizeException(ptr %type.at, ptr %error.at, ptr %trace.at)
  %type = load ptr, ptr %type.at
  %error = load ptr, ptr %error.at
  %trace = load ptr, ptr %trace.at
  call i32 @PyList_Append(ptr %list, ptr %error)
  call void @PyErr_Clear()  ; in case the list could not grow
  call void @Py_DecRef(ptr %type)
  call void @Py_DecRef(ptr %error)
  call void @Py_DecRef(ptr %trace)
  br label %done
done:
  ret void
}

; Whether the object is exactly an ndarray of the slot's shape, strides and dtype, with all its flags.
define internal i1 @fits(ptr %object, ptr %ndarray, ptr %slot.at) {
entry:
  %type.at = getelementptr %Array, ptr %object, i64 0, i32 1
  %type = load ptr, ptr %type.at
  %is.array = icmp eq ptr %type, %ndarray
  br i1 %is.array, label %header, label %no
header:
  %slot = load %Slot, ptr %slot.at
  %array = load %Array, ptr %object
  %flags = extractvalue %Array %array, 8
  %slot.flags = extractvalue %Slot %slot, 5
  %needed = trunc i64 %slot.flags to i32
  %present = and i32 %flags, %needed
  %flagged = icmp eq i32 %present, %needed
  %short.rank = extractvalue %Array %array, 3
  %rank = sext i32 %short.rank to i64
  %slot.rank = extractvalue %Slot %slot, 1
  %ranked = icmp eq i64 %rank, %slot.rank
  %plausible = and i1 %flagged, %ranked
  br i1 %plausible, label %shape, label %no
shape:
  %extents = extractvalue %Array %array, 4
  %slot.extents = extractvalue %Slot %slot, 2
  %bytes = mul i64 %rank, 8
  %difference = call i32 @memcmp(ptr %extents, ptr %slot.extents, i64 %bytes)
  %shaped = icmp eq i32 %difference, 0
  br i1 %shaped, label %places, label %no
places:
  %strides = extractvalue %Array %array, 5
  %slot.strides = extractvalue %Slot %slot, 7
  %strided = call i1 @has_strides(ptr %strides, ptr %slot.strides, ptr %extents, i64 %rank)
  br i1 %strided, label %elements, label %no
elements:
  %dtype = extractvalue %Array %array, 7
  %slot.dtype = extractvalue %Slot %slot, 0
  %equal = call i32 @PyObject_RichCompareBool(ptr %dtype, ptr %slot.dtype, i32 2)  ; Py_EQ
  %typed = icmp eq i32 %equal, 1
  br i1 %typed, label %yes, label %mistyped
mistyped:
  call void @PyErr_Clear()  ; in case the comparison raised
  br label %no
yes:
  ret i1 true
no:
  ret i1 false
}

; Whether they are those that are wanted, if any are, along each axis that is longer than 1.
define internal i1 @has_strides(ptr %strides, ptr %wanted, ptr %extents, i64 %rank) {
entry:
  %any = icmp eq ptr %wanted, null
  br i1 %any, label %yes, label %loop
loop:
  %a = phi i64 [0, %entry], [%a.next, %compare]
  %more = icmp slt i64 %a, %rank
  br i1 %more, label %compare, label %yes
compare:
  %stride.at = getelementptr i64, ptr %strides, i64 %a
  %stride = load i64, ptr %stride.at
  %want.at = getelementptr i64, ptr %wanted, i64 %a
  %want = load i64, ptr %want.at
  %extent.at = getelementptr i64, ptr %extents, i64 %a
  %extent = load i64, ptr %extent.at
  %same = icmp eq i64 %stride, %want
  %unit = icmp eq i64 %extent, 1
  %fits = or i1 %same, %unit
  %a.next = add i64 %a, 1
  br i1 %fits, label %loop, label %no
yes:
  ret i1 true
no:
  ret i1 false
}

; buffers[i] = array.data + slots[i].shift
define internal void @bind_lowest(ptr %buffers, i64 %i, ptr %array, ptr %slots) {
  call void @bind(ptr %buffers, i64 %i, ptr %array)
  %shift.at = getelementptr %Slot, ptr %slots, i64 %i, i32 8
  %shift = load i64, ptr %shift.at
  %buffer.at = getelementptr ptr, ptr %buffers, i64 %i
  %first = load ptr, ptr %buffer.at
  %lowest = getelementptr i8, ptr %first, i64 %shift
  store ptr %lowest, ptr %buffer.at
  ret void
}

; buffers[i] = array.data
define internal void @bind(ptr %buffers, i64 %i, ptr %array) {
  %data.at = getelementptr %Array, ptr %array, i64 0, i32 2
  %data = load ptr, ptr %data.at
  %buffer.at = getelementptr ptr, ptr %buffers, i64 %i
  store ptr %data, ptr %buffer.at
  ret void
}

; Whether buffer i shares a byte with one before it.
define internal i1 @overlaps_earlier(ptr %buffers, ptr %slots, i64 %i) {
entry:
  %begin.at = getelementptr ptr, ptr %buffers, i64 %i
  %begin = load i64, ptr %begin.at
  %bytes.at = getelementptr %Slot, ptr %slots, i64 %i, i32 3
  %bytes = load i64, ptr %bytes.at
  %end = add i64 %begin, %bytes
  br label %loop
loop:
  %j = phi i64 [0, %entry], [%j.next, %compare]
  %more = icmp slt i64 %j, %i
  br i1 %more, label %compare, label %done
compare:
  %other.begin.at = getelementptr ptr, ptr %buffers, i64 %j
  %other.begin = load i64, ptr %other.begin.at
  %other.bytes.at = getelementptr %Slot, ptr %slots, i64 %j, i32 3
  %other.bytes = load i64, ptr %other.bytes.at
  %other.end = add i64 %other.begin, %other.bytes
  %starts.before = icmp ult i64 %begin, %other.end
  %ends.after = icmp ugt i64 %end, %other.begin
  %overlap = and i1 %starts.before, %ends.after
  %j.next = add i64 %j, 1
  br i1 %overlap, label %done, label %loop
done:
  ret i1 %more
}

; A tuple of the results, bound to their buffers: the caller's arrays, or new ones. Null on error.
define internal ptr @gather_results(ptr %plan.at, ptr %buffers, ptr %args, i1 %into) {
entry:
  %plan = load %Plan, ptr %plan.at
  %slots = extractvalue %Plan %plan, 1
  %inputs = extractvalue %Plan %plan, 2
  %results = extractvalue %Plan %plan, 3
  %tuple = call ptr @PyTuple_New(i64 %results)
  %no.tuple = icmp eq ptr %tuple, null
  br i1 %no.tuple, label %raise, label %loop
loop:
  %r = phi i64 [0, %entry], [%r.next, %keep]
  %i = add i64 %inputs, %r
  %more = icmp slt i64 %r, %results
  br i1 %more, label %result, label %done
result:
  %donor.at = getelementptr %Slot, ptr %slots, i64 %i, i32 6
  %donor = load i64, ptr %donor.at
  %place = select i1 %into, i64 %i, i64 %donor
  %is.given = icmp sge i64 %place, 0
  br i1 %is.given, label %borrow, label %allocate
borrow:
  %given.at = getelementptr ptr, ptr %args, i64 %place
  %given = load ptr, ptr %given.at
  call void @Py_IncRef(ptr %given)
  br label %keep
allocate:
  %allocator.at = getelementptr %Slot, ptr %slots, i64 %i, i32 4
  %allocator = load ptr, ptr %allocator.at
  %fresh = call ptr @PyObject_CallNoArgs(ptr %allocator)
  %no.array = icmp eq ptr %fresh, null
  br i1 %no.array, label %raise, label %keep
keep:
  %array = phi ptr [%given, %borrow], [%fresh, %allocate]
  call void @bind_lowest(ptr %buffers, i64 %i, ptr %array, ptr %slots)
  call i32 @PyTuple_SetItem(ptr %tuple, i64 %r, ptr %array)
  %r.next = add i64 %r, 1
  br label %loop
done:
  ret ptr %tuple
raise:
  call void @Py_DecRef(ptr %tuple)
  ret ptr null
}

; buffers[c] = &verdicts[c]
define internal void @bind_verdicts(ptr %buffers, ptr %verdicts, i64 %checks) {
entry:
  br label %loop
loop:
  %c = phi i64 [0, %entry], [%c.next, %bind]
  %more = icmp slt i64 %c, %checks
  br i1 %more, label %bind, label %done
bind:
  %verdict.at = getelementptr i64, ptr %verdicts, i64 %c
  %buffer.at = getelementptr ptr, ptr %buffers, i64 %c
  store ptr %verdict.at, ptr %buffer.at
  %c.next = add i64 %c, 1
  br label %loop
done:
  ret void
}

; Run with an arena that no other call has, as buffers[last]. False on error.
define internal i1 @run_in_arena(ptr %plan.at, ptr %buffers, i64 %last) {
entry:
  %plan = load %Plan, ptr %plan.at
  %pop = extractvalue %Plan %plan, 8
  %idle = call ptr @PyObject_CallNoArgs(ptr %pop)
  %none.idle = icmp eq ptr %idle, null
  br i1 %none.idle, label %allocate, label %run
allocate:
  call void @PyErr_Clear()
  %allocator = extractvalue %Plan %plan, 9
  %fresh = call ptr @PyObject_CallNoArgs(ptr %allocator)
  %no.arena = icmp eq ptr %fresh, null
  br i1 %no.arena, label %raise, label %run
run:
  %arena = phi ptr [%idle, %entry], [%fresh, %allocate]
  call void @bind(ptr %buffers, i64 %last, ptr %arena)
  %finished = call i1 @run(ptr %plan.at, ptr %buffers)
  %arenas = extractvalue %Plan %plan, 7
  %error = call i32 @PyList_Append(ptr %arenas, ptr %arena)
  call void @Py_DecRef(ptr %arena)
  %kept = icmp eq i32 %error, 0
  %fine = and i1 %kept, %finished
  ret i1 %fine
raise:
  ret i1 false
}

; Getting the GIL back from a busy thread takes milliseconds, so a brief program keeps it. Unless it
; has loops, its shapes fix its work, so one brief run shows that all will be. False on an interrupt.
define internal i1 @run(ptr %plan.at, ptr %buffers) {
entry:
  %program = load ptr, ptr %plan.at
  %loops.at = getelementptr %Plan, ptr %plan.at, i64 0, i32 15
  %loops = load i64, ptr %loops.at
  %has.loops = icmp ne i64 %loops, 0
  br i1 %has.loops, label %watched, label %straight
watched:
  %saved = call ptr @PyEval_SaveThread()
  call void %program(ptr %buffers, ptr @parallel_or_poll)
  call void @PyEval_RestoreThread(ptr %saved)
  %raised = call ptr @PyErr_Occurred()
  %quiet = icmp eq ptr %raised, null
  ret i1 %quiet
straight:
  %brief.at = getelementptr %Plan, ptr %plan.at, i64 0, i32 13
  %known = load i64, ptr %brief.at
  %is.brief = icmp ne i64 %known, 0
  br i1 %is.brief, label %hold, label %release
hold:
  call void %program(ptr %buffers, ptr @eggtile_parallel)
  ret i1 true
release:
  %thread = call ptr @PyEval_SaveThread()
  %start = call i64 @nanoseconds()
  call void %program(ptr %buffers, ptr @eggtile_parallel)
  %stop = call i64 @nanoseconds()
  call void @PyEval_RestoreThread(ptr %thread)
  %elapsed = sub i64 %stop, %start
  %was.brief = icmp slt i64 %elapsed, $brief_ns
  %brief = zext i1 %was.brief to i64
  store i64 %brief, ptr %brief.at
  ret i1 true
}

; With no threads, a loop is asking whether to go on. Now and then that runs the handlers of any
; signals that have come. What one raises stays set in this thread, and the loop is told to stop.
; With -1 threads it is a request, which a Python function serves. What that raises stays set too.
define internal void @parallel_or_poll(ptr %task, ptr %buffers, i64 %count, i64 %grain, i64 %threads) {
entry:
  switch i64 %threads, label %launch [i64 0, label %question  i64 -1, label %request]
request:
  %holder = call i32 @PyGILState_Ensure()
  %server = load ptr, ptr @eggtile_server
  %answer = call ptr (ptr, ptr, ...) @PyObject_CallFunction(
    ptr %server, ptr @two_integers, ptr %buffers, i64 %count)
  call void @Py_DecRef(ptr %answer)
  call void @PyGILState_Release(i32 %holder)
  %refused = icmp eq ptr %answer, null
  %outcome = sext i1 %refused to i64
  store i64 %outcome, ptr %buffers
  ret void
question:
  %waits = icmp eq i64 %grain, 0
  br i1 %waits, label %yield, label %clock
yield:
  call i32 @sched_yield()
  br label %clock
launch:
  call void @eggtile_parallel(ptr %task, ptr %buffers, i64 %count, i64 %grain, i64 %threads)
  ret void
clock:
  %now = call i64 @nanoseconds()
  %since.at = getelementptr i64, ptr %buffers, i64 1
  %since = load i64, ptr %since.at
  %first = icmp eq i64 %since, 0
  br i1 %first, label %note, label %compare
compare:
  %waited = sub i64 %now, %since
  %due = icmp sgt i64 %waited, $poll_ns
  br i1 %due, label %look, label %done
look:
  %state = call i32 @PyGILState_Ensure()
  %status = call i32 @PyErr_CheckSignals()
  call void @PyGILState_Release(i32 %state)
  %stop = sext i32 %status to i64
  store i64 %stop, ptr %buffers
  br label %note
note:
  store i64 %now, ptr %since.at
  br label %done
done:
  ret void
}

; False, with an exception set by `fail`, at the first check that did not pass.
define internal i1 @all_passed(ptr %verdicts, i64 %checks, ptr %fail) {
entry:
  br label %loop
loop:
  %c = phi i64 [0, %entry], [%c.next, %look]
  %more = icmp slt i64 %c, %checks
  br i1 %more, label %look, label %done
look:
  %verdict.at = getelementptr i64, ptr %verdicts, i64 %c
  %verdict = load i64, ptr %verdict.at
  %passed = icmp eq i64 %verdict, $passed
  %c.next = add i64 %c, 1
  br i1 %passed, label %loop, label %raise
raise:
  call ptr (ptr, ptr, ...) @PyObject_CallFunction(
    ptr %fail, ptr @two_integers, i64 %c, i64 %verdict)
  ret i1 false
done:
  ret i1 true
}

declare i32 @memcmp(ptr, ptr, i64)
declare ptr @memcpy(ptr, ptr, i64)
declare void @Py_DecRef(ptr)
declare void @Py_IncRef(ptr)
declare i32 @PyErr_CheckSignals()
declare void @PyErr_Clear()
declare void @PyErr_Fetch(ptr, ptr, ptr)
declare void @PyErr_NormalizeException(ptr, ptr, ptr)
declare ptr @PyErr_Occurred()
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyEval_SaveThread()
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare i32 @PyList_Append(ptr, ptr)
declare ptr @PyLong_AsVoidPtr(ptr)
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare ptr @PyObject_CallNoArgs(ptr)
declare i32 @PyObject_RichCompareBool(ptr, ptr, i32)
declare ptr @PyTuple_GetItem(ptr, i64)
declare ptr @PyTuple_New(i64)
declare i32 @PyTuple_SetItem(ptr, i64, ptr)
