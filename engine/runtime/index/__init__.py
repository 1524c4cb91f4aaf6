"""The session index: the state of every followed session, maintained from the runtime's event stream."""
