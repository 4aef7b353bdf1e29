package server

import (
	"io"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestIdleConnectionsMakeWayAndBusyOnesStay(t *testing.T) {
	inner, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	l := newListener(inner, 3, nil)
	defer l.Close()
	var clients []net.Conn
	for i := range 5 {
		client, err := net.Dial("tcp", l.Addr().String())
		require.NoError(t, err)
		defer client.Close()
		accepted, err := l.Accept()
		require.NoError(t, err)
		defer accepted.Close()
		accepted.(*connection).busy.Store(i == 0)
		_, err = accepted.Write([]byte("x"))
		require.NoError(t, err)
		clients = append(clients, client)
	}
	for c := range l.open {
		_, err = c.Write([]byte("y"))
		require.NoError(t, err)
	}
	for i, want := range []string{"xy", "x", "x", "xy", "xy"} {
		got, _ := io.ReadAll(io.LimitReader(clients[i], 2))
		assert.Equal(t, want, string(got), i)
	}
}
