-- global_index 1.0 to 1.1.  A new installation runs this too, after 1.0.

\echo Use "ALTER EXTENSION global_index UPDATE" to load this file. \quit

--
-- The catalog
--

-- Row security without a policy keeps out pg_read_all_data and
-- pg_write_all_data.  Altering "store" also makes each session look up the
-- installed version again, so every update script has to do that.
ALTER TABLE store ENABLE ROW LEVEL SECURITY;
ALTER TABLE coordinator ENABLE ROW LEVEL SECURITY;
ALTER TABLE member ENABLE ROW LEVEL SECURITY;
ALTER TABLE progress ENABLE ROW LEVEL SECURITY;
ALTER TABLE leftover ENABLE ROW LEVEL SECURITY;
