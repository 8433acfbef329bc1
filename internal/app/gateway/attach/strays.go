package attach

import "time"

// A stray is a dial to a name that its link does not have. More than maxStrays, with one more allowed each strayEvery, are no accident.
const (
	maxStrays  = 2
	strayEvery = 10 * time.Minute
)

// shedding runs with mu held.
func (l *Listener) shedding() bool {
	for _, s := range l.servers {
		if s.shed {
			return true
		}
	}
	return false
}

// noteStray looks out for a server with the strategy "default", which gives any link anybody's dials. A link
// that closed there would strand those on their way. So all stay, serve what comes, and ask for no more.
func (l *Listener) noteStray() {
	if l.strays.Allow() {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.shedding() {
		l.Log.Warn("the server gives this gateway other clients' dials, so it needs --proxy-strategies=destHost,defaultRoute; " +
			"until then the gateway serves those as an agent, and takes no session")
	}
	for _, s := range l.servers {
		if !s.shed {
			for k := range s.links {
				go k.drain()
			}
		}
		s.shed = true
	}
}
