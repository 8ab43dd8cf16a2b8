# Packages an RTL kernel as a Vitis object, in the current folder:
#   vivado -mode batch -source package_rtl.tcl -tclargs KERNEL.tcl
# KERNEL.tcl, which mpfast.fpga.build.xclbin writes, sets `kernel`, `sources`, `masters`, `streams`, `parameters` and
# `registers`.
source [lindex $argv 0]

create_project -force $kernel project
add_files -norecurse $sources
set_property top $kernel [current_fileset]
update_compile_order -fileset sources_1

# The packager infers the clock, the reset and the buses from the ports' names.
ipx::package_project -root_dir ip -vendor mpfast -library kernel -taxonomy /KernelIP -import_files -set_current true
set core [ipx::current_core]
foreach bus [concat s_axi_control $masters $streams] {
    ipx::associate_bus_interfaces -busif $bus -clock ap_clk $core
}

# Left unsaid, the linker's interconnect would let a port have only two bursts under way.
foreach {bus name value} $parameters {
    set parameter [ipx::add_bus_parameter -quiet $name [ipx::get_bus_interfaces $bus -of_objects $core]]
    set_property value $value $parameter
    set_property value_source constant $parameter
}

set map [ipx::add_memory_map -quiet s_axi_control $core]
set block [ipx::add_address_block -quiet reg0 $map]
foreach {name offset bits master} $registers {
    set register [ipx::add_register $name $block]
    set_property address_offset $offset $register
    set_property size $bits $register
    if {$master ne ""} {
        set_property value $master [ipx::add_register_parameter ASSOCIATED_BUSIF $register]
    }
}
set_property slave_memory_map_ref s_axi_control [ipx::get_bus_interfaces s_axi_control -of_objects $core]

set_property sdx_kernel true $core
set_property sdx_kernel_type rtl $core
set_property vitis_drc {ctrl_protocol ap_ctrl_hs} $core
set_property ipi_drc {ignore_freq_hz true} $core
set_property supported_families { } $core
set_property auto_family_support_level level_2 $core
ipx::create_xgui_files $core
ipx::update_checksums $core
ipx::check_integrity -kernel $core
ipx::save_core $core
close_project

package_xo -force -xo_path $kernel.xo -kernel_name $kernel -ip_directory ip -ctrl_protocol ap_ctrl_hs
