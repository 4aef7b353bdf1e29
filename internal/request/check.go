package request

import (
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/ringfence-go/ringfence"
)

const maxReceiptBytes = 2048

// Invalid returns an ErrInvalidRequest with the given cause.
func Invalid(cause string) error { return fmt.Errorf("%w: %s", ringfence.ErrInvalidRequest, cause) }

// CheckRuleName is for a name that is not known to be a declared rule's.
func CheckRuleName(name string) error {
	if err := ringfence.ValidateName(name); err != nil {
		return Invalid("rule: " + err.Error())
	}
	return nil
}

// Check finds what is wrong with a request under any rule. It never quotes the key.
func Check(req *ringfence.Request) error {
	switch {
	case req.Key == "":
		return Invalid("the key is empty")
	case len(req.Key) > ringfence.MaxKeyBytes:
		return Invalid(fmt.Sprintf("the key has %d bytes; the most is %d", len(req.Key), ringfence.MaxKeyBytes))
	case req.Cost < 0 && req.Cost != ringfence.Free:
		return Invalid(fmt.Sprintf("cost %d is negative", req.Cost))
	case len(req.Lease) > maxReceiptBytes || len(req.Receipt) > maxReceiptBytes:
		return Invalid("the lease or receipt is not one that a decision gave")
	case len(req.Limits) == 0:
		return nil
	}
	if err := ringfence.ValidateLimits(req.Limits); err != nil {
		return Invalid(err.Error())
	}
	return nil
}

// CostOf is what a checked request spends.
func CostOf(req *ringfence.Request) int64 {
	if req.Cost == ringfence.Free {
		return 0
	}
	return max(req.Cost, 1)
}

// ExplicitCost is the Cost of a request whose caller wrote this number.
func ExplicitCost(cost int64) int64 {
	if cost == 0 {
		return ringfence.Free
	}
	return max(cost, ringfence.Free+1)
}

// FitKey makes any text of a caller's a valid key. Callers that lack one share a
// count, and a long one keeps its start, for overrides, and a digest of the whole.
func FitKey(text string) string {
	switch {
	case text == "":
		return "(none)"
	case len(text) <= ringfence.MaxKeyBytes:
		return text
	}
	return fmt.Sprintf("%s%x", text[:ringfence.MaxKeyBytes/2], sha256.Sum256([]byte(text)))
}

// CheckBatch refuses a batch of the wrong size.
func CheckBatch(size int) error {
	if size < 1 || size > ringfence.MaxBatch {
		return Invalid(fmt.Sprintf("a batch has %d requests; it must have from 1 to %d", size, ringfence.MaxBatch))
	}
	return nil
}

// ErrAccess means that the caller's token does not allow a call.
var ErrAccess = errors.New("access denied")
