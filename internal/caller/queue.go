package caller

// A callQueue holds open calls by their consecutive ids.
type callQueue struct {
	slots []*Call // slots[head] has the id floor, and is open unless the queue is empty
	head  int
	floor uint64
	open  int
}

func (q *callQueue) next() uint64 { return q.floor + uint64(len(q.slots)-q.head) }

func (q *callQueue) add(call *Call) {
	if q.head > len(q.slots)/2 {
		n := copy(q.slots, q.slots[q.head:])
		clear(q.slots[n:])
		q.slots, q.head = q.slots[:n], 0
	}
	call.id = q.next()
	q.slots = append(q.slots, call)
	q.open++
}

func (q *callQueue) get(id uint64) *Call {
	if id < q.floor || id >= q.next() {
		return nil
	}
	return q.slots[q.head+int(id-q.floor)]
}

func (q *callQueue) replace(by *Call) { q.slots[q.head+int(by.id-q.floor)] = by }

func (q *callQueue) remove(id uint64) {
	q.slots[q.head+int(id-q.floor)] = nil
	q.open--
	for q.head < len(q.slots) && q.slots[q.head] == nil {
		q.head++
		q.floor++
	}
}

// all yields the open calls, oldest first. They may end meanwhile.
func (q *callQueue) all(yield func(*Call) bool) {
	for id := q.floor; id < q.next(); id = max(id+1, q.floor) {
		if call := q.get(id); call != nil && !yield(call) {
			return
		}
	}
}

// trim gives back the memory of a burst.
func (q *callQueue) trim() {
	if q.open == 0 && cap(q.slots) > 1024 {
		q.slots, q.head = nil, 0
	}
}
