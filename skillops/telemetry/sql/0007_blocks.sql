-- Larger blocks compress better. At four times this size, reading one trace would unpack tens of megabytes.
ALTER TABLE spans MODIFY SETTING min_compress_block_size = 262144;

ALTER TABLE calls MODIFY SETTING min_compress_block_size = 262144;

ALTER TABLE charges MODIFY SETTING min_compress_block_size = 262144;

ALTER TABLE turns MODIFY SETTING min_compress_block_size = 262144;
