package main

import (
	"math"
	"time"
)

// A histogram has buckets 3% apart, from a nanosecond.
type histogram [900]int64

const bucketRatio = 1.03

func (h *histogram) add(d time.Duration) {
	h[min(len(h)-1, int(math.Log(float64(max(d, 1)))/math.Log(bucketRatio)))]++
}

func (h *histogram) quantile(q float64) time.Duration {
	var total, seen int64
	for _, n := range h {
		total += n
	}
	for i, n := range h {
		if seen += n; n > 0 && float64(seen) >= q*float64(total) {
			return time.Duration(math.Pow(bucketRatio, float64(i)+0.5))
		}
	}
	return 0
}
