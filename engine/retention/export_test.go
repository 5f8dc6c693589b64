package retention

// SetDocumentsPerTurn lets a test fill a turn with few documents.
func (s *Sweeper) SetDocumentsPerTurn(count int) { s.config.documentsPerTurn = count }
