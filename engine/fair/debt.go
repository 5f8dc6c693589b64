package fair

import "time"

const (
	// highDebt lets a tenant that has been idle run one request for 20 ms, and stay quiet.
	highDebt = 10 * time.Millisecond
	// maxDebt keeps a tenant busy through the pauses in a load or an export, and for no longer than a second.
	maxDebt = 500 * time.Millisecond
)

// A debt tells a steady load from an occasional one. It grows with the work that is under way, and is paid off
// at a steady rate.
type debt struct {
	// rate is how much work can be under way on average while the debt stays low.
	rate     float64
	underWay int
	// isFrozen means that it neither grows nor shrinks. It may be changed only right after add.
	isFrozen bool
	// amount is as it was at the time updated.
	amount, updated time.Duration
}

func (d *debt) at(now time.Duration) time.Duration {
	if d.isFrozen {
		return d.amount
	}
	change := (float64(d.underWay) - d.rate) * float64(now-d.updated)
	return min(max(0, d.amount+time.Duration(change)), maxDebt)
}

func (d *debt) isHigh(now time.Duration) bool { return d.at(now) > highDebt }

// add changes how much work is under way.
func (d *debt) add(count int, now time.Duration) {
	d.amount = d.at(now)
	d.updated = now
	d.underWay += count
}
