package apiconv

import (
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"

	"github.com/ringfence-go/ringfence/api/limiterv1"
)

// NewCodec is gRPC's codec for protobuf, but for the messages of a stream, which it encodes
// without reflection. It leaves it to their readers to check that text is UTF-8.
func NewCodec() encoding.CodecV2 { return codec{encoding.GetCodecV2(proto.Name)} }

type codec struct{ encoding.CodecV2 }

type streamed interface {
	SizeVT() int
	MarshalToSizedBufferVT([]byte) (int, error)
	UnmarshalVT([]byte) error
}

func asStreamed(message any) streamed {
	switch m := message.(type) {
	case *limiterv1.Calls:
		return m
	case *limiterv1.Answers:
		return m
	}
	return nil
}

func (c codec) Marshal(message any) (mem.BufferSlice, error) {
	m := asStreamed(message)
	if m == nil {
		return c.CodecV2.Marshal(message)
	}
	data := make([]byte, m.SizeVT())
	_, err := m.MarshalToSizedBufferVT(data)
	return mem.BufferSlice{mem.SliceBuffer(data)}, err
}

func (c codec) Unmarshal(data mem.BufferSlice, message any) error {
	m := asStreamed(message)
	if m == nil {
		return c.CodecV2.Unmarshal(data, message)
	}
	whole := data.MaterializeToBuffer(mem.DefaultBufferPool())
	defer whole.Free()
	return m.UnmarshalVT(whole.ReadOnlyData())
}
