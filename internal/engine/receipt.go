package engine

import (
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"

	"github.com/ringfence-go/ringfence/internal/request"
	"github.com/ringfence-go/ringfence/window"
)

// A receipt, as users see it, is the store's with a checksum. That ties it to its key, and
// says whether it is for a Settle or, as the remote client has them, for a Revoke.

func checksum(op window.Op, q *window.Query, marks []byte) uint32 {
	return crc32.Update(crc32.ChecksumIEEE([]byte(q.Rule+"\x00"+q.Key))+uint32(op), crc32.IEEETable, marks)
}

func seal(op window.Op, q *window.Query, marks string) string {
	sealed := append(make([]byte, 0, len(marks)+crc32.Size), marks...)
	return base64.RawURLEncoding.EncodeToString(binary.BigEndian.AppendUint32(sealed, checksum(op, q, sealed)))
}

func unseal(q *window.Query, receipt string) error {
	sealed, err := base64.RawURLEncoding.Strict().DecodeString(receipt)
	if end := len(sealed) - crc32.Size; err == nil && end >= 0 {
		for _, op := range [...]window.Op{window.Settle, window.Revoke} {
			if checksum(op, q, sealed[:end]) == binary.BigEndian.Uint32(sealed[end:]) {
				q.Op, q.Receipt = op, string(sealed[:end])
				return nil
			}
		}
	}
	return request.Invalid("the receipt is missing, or is not one that was given for this rule and key")
}
