# A role that loses a table while it waits for the table's lock is not shown
# the entries.

setup
{
	CREATE ROLE regress_gi_former;
	CREATE TABLE l (id int PRIMARY KEY, k text) PARTITION BY RANGE (id);
	CREATE TABLE l1 PARTITION OF l DEFAULT;
	INSERT INTO l VALUES (1, 'ant');
	ALTER TABLE l OWNER TO regress_gi_former;
	CREATE INDEX g ON l USING global (k);
}

session a
step a_take { BEGIN; ALTER TABLE l OWNER TO CURRENT_USER; }
step a_commit { COMMIT; }

session b
setup { SET ROLE regress_gi_former; }
step b_keys { SELECT key FROM global_index.hot_keys('g'); }

permutation a_take b_keys a_commit
