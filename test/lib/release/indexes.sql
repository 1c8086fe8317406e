-- An index of every kind, on the tables of tables.sql.  Every release from 1.0
-- on has to understand this, given unique B-trees on the shard's v and w.

-- In 1.0 the first role to come owns a server's schema: alice that of shard3.
CREATE UNIQUE INDEX w_k ON w USING global (k) WITH (row_key = 'id');
SET ROLE alice;
CREATE UNIQUE INDEX o_k ON o USING global (k);
RESET ROLE;

CREATE UNIQUE INDEX v_id ON v USING global (id) WITH (row_key = 'id');
CREATE INDEX v_k ON v USING global (k) WITH (row_key = 'id');

CREATE UNIQUE INDEX l_k ON l USING global (k) NULLS NOT DISTINCT WITH (index_partitions = 3);
CREATE INDEX l_n ON l USING global (n) WITH (index_partitions = 3);
CREATE INDEX l_mood ON l USING global (mood) WITH (index_partitions = 4);

CREATE UNIQUE INDEX m_k ON m USING global (k);
CREATE INDEX m_lower ON m USING global (lower(k) COLLATE "C") WITH (row_key = 's, id');
CREATE INDEX "Odd; m" ON m USING global (n DESC NULLS LAST, id) INCLUDE (note)
	WITH (mode = async, max_staleness = '1 min', on_stale = wait, reconcile_every = '1d') WHERE live;
COMMENT ON INDEX m_k IS 'one row for each key';

CREATE UNIQUE INDEX f_k ON f USING global (k) WITH (servers = 'ix');
CREATE INDEX f_n ON f USING global (n) INCLUDE (note) WITH (servers = 'ix, shard3', index_partitions = 4);

CREATE UNIQUE INDEX r_k ON r USING global (k) WITH (direct_writes = refuse);

SET ROLE alice;
CREATE INDEX o_n ON o USING global (n) WITH (servers = 'ix');
RESET ROLE;

CALL wait_ready();
SELECT global_index.split_key('l_n', '[7]', 2);
SELECT global_index.split_key('f_n', '[7]', 3);
SELECT global_index.split_key('l_mood', jsonb_build_array(enum_last(NULL::mood)), 4);
