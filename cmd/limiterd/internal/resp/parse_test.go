package resp

import (
	"bytes"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"*2\r\n$4\r\nECHO\r\n$2\r\n\r\n\r\n", "PING\r\n", "POST / HTTP/1.1\r\n", "*1\r\n$999999999\r\n", "*-1\r\n", "*1\r\n*1\r\n", "*1\r\n$0\r\n\r\n*"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		most := bounds{words: 4, bytes: 64}
		words, size, err := parse(data, most, nil)
		if errors.Is(err, errIncomplete) {
			require.Less(t, len(data), most.bytes+16, "it waits for more than the bound")
		}
		if err != nil {
			return
		}
		require.NotEmpty(t, words)
		require.LessOrEqual(t, len(words), most.words)
		for cut := range size {
			_, _, err := parse(data[:cut], most, nil)
			require.ErrorIs(t, err, errIncomplete)
		}
		var again reply
		again.array(len(words))
		for _, word := range words {
			again.texts(string(word))
		}
		same, _, err := parse(again, most, nil)
		require.NoError(t, err)
		require.Equal(t, bytes.Join(words, []byte{0}), bytes.Join(same, []byte{0}))
	})
}
