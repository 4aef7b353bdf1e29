package window

// Op says what a query does.
type Op uint8

// The operations. Their numbers are part of the peer protocol. Those that give quota
// back, and Record, answer as a Peek at cost 1 would afterwards.
const (
	Take     Op = iota // charge if every limit has room
	Peek               // answer as Take would, and charge nothing
	Charge             // answer as an admission, whether or not there was room
	Record             // charge all but slots, whether or not there is room
	Renew              // trade the slot of a receipt for a new one
	Release            // free the slot of a receipt
	Settle             // set the cost of a receipt's admission, and leave its slot
	Undo               // free all that a receipt names
	Refund             // free the cost of the oldest admissions
	Reset              // free everything
	Revoke             // Undo, for an admission that was only Revocable
	Pause              // deny everything for a while
	Repay              // nothing but the repaying of a loan, which any query can bring
	Block              // set the end of a pause, later or earlier
	Override           // set the text of an override, and its end
	Usage              // say how much each limit counts
	List               // list pauses and overrides
)

// Traits say how an operation is to be treated.
type Traits struct {
	Name string
	// Judges means that the answer says whether the cost fits.
	Judges bool
	// Names means that the key learns which windows it is now counted over.
	Names bool
	// Amends means that it is about what the holders have, so that only they can answer.
	Amends bool
	// Frees means that it can give quota back.
	Frees bool
	// OnceOnly means that applying it twice would create quota.
	OnceOnly bool
	// Recalls means that it needs the loans on its key back, however much room there is.
	Recalls bool
	// HeedsOverride means that it must be made under the limits of the key's override.
	HeedsOverride bool
}

// Traits are zero for an unknown operation.
func (op Op) Traits() Traits {
	switch op {
	case Take:
		return Traits{Name: "allow", Judges: true, Names: true, HeedsOverride: true}
	case Peek:
		return Traits{Name: "peek", Judges: true, HeedsOverride: true}
	case Charge:
		return Traits{Name: "charge", Judges: true, Names: true}
	case Record:
		return Traits{Name: "record", Names: true, HeedsOverride: true}
	case Renew:
		return Traits{Name: "renew", Amends: true, HeedsOverride: true}
	case Release:
		return Traits{Name: "release", Amends: true, Frees: true, HeedsOverride: true}
	case Settle:
		return Traits{Name: "settle", Amends: true, Frees: true, HeedsOverride: true}
	case Undo:
		return Traits{Name: "undo", Amends: true, Frees: true}
	case Refund:
		return Traits{Name: "refund", Amends: true, Frees: true, OnceOnly: true, HeedsOverride: true, Recalls: true}
	case Reset:
		return Traits{Name: "reset", Amends: true, Frees: true, OnceOnly: true, HeedsOverride: true, Recalls: true}
	case Revoke:
		return Traits{Name: "revoke", Amends: true, Frees: true, OnceOnly: true, Recalls: true}
	case Pause:
		return Traits{Name: "pause", Amends: true, HeedsOverride: true, Recalls: true}
	case Repay:
		return Traits{Name: "repay", Amends: true}
	case Block:
		return Traits{Name: "block", Amends: true, Frees: true, HeedsOverride: true, Recalls: true}
	case Override:
		return Traits{Name: "override", Amends: true, Frees: true, Recalls: true}
	case Usage:
		return Traits{Name: "usage", Amends: true, HeedsOverride: true, Recalls: true}
	case List:
		return Traits{Name: "list", Amends: true}
	}
	return Traits{}
}

func (op Op) String() string { return op.Traits().Name }
